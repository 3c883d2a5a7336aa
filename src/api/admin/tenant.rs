//! Shows a tenant's plan, overrides and keys, and the limits that follow from them.

use axum::Json;
use axum::extract::{Path, State};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::lookup::{find_domain, tenant_name};
use crate::api::http::problem::Problem;
use crate::api::live::Live;
use crate::engine::{self, Context, Request};
use crate::policy::{ApiKey, Domain, KeyDigest};

pub(super) async fn show(
    State(live): State<Live>,
    Path((domain, tenant)): Path<(String, String)>,
) -> Result<Json<Value>, Problem> {
    let limiter = live.limiter();
    let domain = find_domain(&limiter, &domain)?;
    let tenant = tenant_name(domain, &tenant)?;
    // Another replica may have stored a change a moment ago.
    limiter.follow_settings().await?;
    limiter.with_context(|context| describe(context, domain, &tenant).map(Json))
}

fn describe(context: Context, domain: &Domain, tenant: &str) -> Result<Value, Problem> {
    let request = Request::with(&domain.name, [("tenant", tenant)]);
    let subscription =
        context
            .overrides
            .subscription(&domain.name, tenant.as_bytes(), context.now.unix());
    Ok(json!({
        "tenant": tenant,
        "terms": engine::terms(context, domain, &request)?,
        "plan": subscription,
        "overrides": overrides_in_force(context, domain, tenant),
        "keys": keys(context, domain, tenant),
    }))
}

fn overrides_in_force(context: Context, domain: &Domain, tenant: &str) -> Map<String, Value> {
    let mut by_limit = Map::new();
    for (limit, setting) in context.overrides.limits(&domain.name, tenant.as_bytes()) {
        if setting.holds(context.now.unix()) {
            by_limit.insert(limit.clone(), json!(setting));
        }
    }
    by_limit
}

/// The keys that were set at run time, and then those of the file that none of them replaces.
fn keys(context: Context, domain: &Domain, tenant: &str) -> Vec<Value> {
    let mut keys = Vec::new();
    for (digest, setting) in context.overrides.api_keys(&domain.name) {
        let key = &setting.value;
        if key.tenant == tenant {
            keys.push(describe_key(digest, key, setting.expires_at, "override"));
        }
    }
    for (digest, key) in domain.api_keys() {
        if key.tenant == tenant && context.overrides.api_key(&domain.name, digest).is_none() {
            keys.push(describe_key(digest, key, None, "file"));
        }
    }
    keys
}

fn describe_key(
    digest: &KeyDigest,
    key: &ApiKey,
    expires_at: Option<Timestamp>,
    source: &str,
) -> Value {
    json!({
        "digest": digest,
        "plan": key.plan,
        "revoked": key.revoked,
        "expires_at": expires_at,
        "source": source,
    })
}
