//! A tenant's plan and calendar, and how each of its limits comes about.

use serde::Serialize;

use super::caller::{Caller, Source};
use super::context::Context;
use super::request::{Invalid, Request};
use crate::policy::{Domain, Limit};

#[derive(Serialize)]
pub struct Terms {
    plan: Option<String>,
    time_zone: String,
    billing_day: u8,
    limits: Vec<LimitTerms>,
}

#[derive(Serialize)]
struct LimitTerms {
    name: String,
    allows: String,
    /// The strongest layer.
    source: Source,
    /// Weakest first. Each is what the limit allows once that layer is applied.
    layers: Vec<Layer>,
}

#[derive(Serialize)]
struct Layer {
    source: Source,
    allows: String,
}

pub fn terms(
    context: Context<'_, '_>,
    domain: &Domain,
    request: &Request<'_>,
) -> Result<Terms, Invalid> {
    let caller = Caller::identify(context, domain, request)?;
    let zone_name = caller.calendar.zone.and_then(|zone| zone.iana_name());
    let limits = domain.limits().map(|limit| limit_terms(&caller, limit));
    Ok(Terms {
        plan: caller.plan.map(|plan| plan.name.clone()),
        time_zone: zone_name.unwrap_or("UTC").to_owned(),
        billing_day: caller.calendar.billing_day,
        limits: limits.collect(),
    })
}

fn limit_terms(caller: &Caller, limit: &Limit) -> LimitTerms {
    let mut layers = Vec::new();
    let allowance = caller.allowance_by_layers(limit, |source, allowance| {
        let allows = allowance.to_string();
        layers.push(Layer { source, allows });
    });
    LimitTerms {
        name: limit.name.clone(),
        allows: allowance.to_string(),
        source: layers.last().map_or(Source::Limit, |layer| layer.source),
        layers,
    }
}
