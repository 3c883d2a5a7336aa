//! Turns a response's resources into rules. Each is put into the shape that a file has, so that both
//! are checked by the same code.

use prost::Message;
use serde_json::{Value, json};

use crate::compat::ruleset::{Ruleset, RulesetBuilder};
use crate::compat::settings::DescriptorSettings;
use crate::proto::envoy::service::discovery::v3::DiscoveryResponse;
use crate::proto::ratelimit::config::ratelimit::v3::{
    RateLimitConfig, RateLimitDescriptor, RateLimitPolicy,
};
use crate::protocol::TimeUnit;

/// The protocol can only accept or reject a response as a whole, so one mistake fails every domain.
pub fn compile(
    response: &DiscoveryResponse,
    settings: DescriptorSettings,
) -> Result<Ruleset, String> {
    let mut builder = RulesetBuilder::new(settings);
    for resource in &response.resources {
        let config =
            RateLimitConfig::decode(&resource.value[..]).map_err(|error| error.to_string())?;
        add(&mut builder, &config).map_err(|cause| format!("{}: {cause}", config.name))?;
    }
    Ok(builder.finish())
}

fn add(builder: &mut RulesetBuilder, config: &RateLimitConfig) -> Result<(), String> {
    let descriptors: Value = config.descriptors.iter().map(descriptor).collect();
    let document = json!({ "domain": config.domain, "descriptors": descriptors });
    let raw = serde_json::from_value(document).map_err(|error| error.to_string())?;
    builder
        .add_descriptors(config.domain.clone(), config.name.clone(), raw)
        .map_err(|problem| problem.to_string())
}

fn descriptor(node: &RateLimitDescriptor) -> Value {
    json!({
        "key": node.key,
        "value": node.value,
        "rate_limit": node.rate_limit.as_ref().map(rate_limit),
        "descriptors": node.descriptors.iter().map(descriptor).collect::<Value>(),
        "shadow_mode": node.shadow_mode,
        "detailed_metric": node.detailed_metric,
        "quota_mode": node.quota_mode,
        "metadata": serde_json::to_value(&node.metadata).ok(),
    })
}

fn rate_limit(limit: &RateLimitPolicy) -> Value {
    let replaces = limit
        .replaces
        .iter()
        .map(|other| json!({ "name": other.name }));
    json!({
        "unit": TimeUnit::numbered(limit.unit).map(TimeUnit::name),
        "requests_per_unit": limit.requests_per_unit,
        "unlimited": limit.unlimited,
        "name": limit.name,
        "replaces": replaces.collect::<Value>(),
    })
}
