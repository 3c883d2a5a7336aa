//! Sets and removes tenants' plans, overrides and keys. Each change is stored before it is
//! acknowledged, and is written to the audit log.

use axum::body::Body;
use axum::extract::{Path, State};
use http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::lookup::{find_domain, find_limit, plan_name, tenant_name};
use crate::api::http::input;
use crate::api::http::problem::Problem;
use crate::api::live::Live;
use crate::limiter::Limiter;
use crate::policy::{
    ApiKey, Expiring, KeyDigest, Override, Span, Subject, Subscription, Tenant, Zone,
};
use crate::store::{Change, PAGE};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewPlan {
    plan: Option<String>,
    time_zone: Option<Zone>,
    billing_day: Option<u64>,
    expires_at: Option<Timestamp>,
    expires_in: Option<Span>,
}

pub(super) async fn set_plan(
    State(live): State<Live>,
    Path((domain, tenant)): Path<(String, String)>,
    body: Body,
) -> Result<StatusCode, Problem> {
    let limiter = live.limiter();
    let new: NewPlan = input::read_json(body).await?;
    let domain = find_domain(&limiter, &domain)?;
    let billing_day = new.billing_day.map(Tenant::billing_day).transpose();
    let subscription = Subscription {
        plan: plan_name(domain, new.plan.as_deref())?,
        time_zone: new.time_zone,
        billing_day: billing_day.map_err(Problem::bad_request)?,
    };
    let value = with_expiry(&limiter, subscription, new.expires_at, new.expires_in)?;
    let subject = Subject::Plan(domain.name.clone(), tenant_name(domain, &tenant)?);
    store(&limiter, vec![setting(&subject, &value)]).await
}

pub(super) async fn remove_plan(
    State(live): State<Live>,
    Path((domain, tenant)): Path<(String, String)>,
) -> Result<StatusCode, Problem> {
    let limiter = live.limiter();
    let domain = find_domain(&limiter, &domain)?;
    let subject = Subject::Plan(domain.name.clone(), tenant_name(domain, &tenant)?);
    store(&limiter, vec![removal(&subject)]).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewOverride {
    value: Override,
    expires_at: Option<Timestamp>,
    expires_in: Option<Span>,
}

pub(super) async fn set_override(
    State(live): State<Live>,
    Path((domain, tenant, limit)): Path<(String, String, String)>,
    body: Body,
) -> Result<StatusCode, Problem> {
    let limiter = live.limiter();
    let new: NewOverride = input::read_json(body).await?;
    let domain = find_domain(&limiter, &domain)?;
    // Trying the override here refuses figures that do not suit the limit's kind.
    let allowance = find_limit(domain, &limit)?.allowance;
    allowance
        .adjusted(&new.value.adjustment)
        .map_err(Problem::bad_request)?;
    let value = with_expiry(&limiter, new.value, new.expires_at, new.expires_in)?;
    let subject = Subject::Override(domain.name.clone(), tenant_name(domain, &tenant)?, limit);
    store(&limiter, vec![setting(&subject, &value)]).await
}

pub(super) async fn remove_override(
    State(live): State<Live>,
    Path((domain, tenant, limit)): Path<(String, String, String)>,
) -> Result<StatusCode, Problem> {
    let limiter = live.limiter();
    let domain = find_domain(&limiter, &domain)?;
    let tenant = tenant_name(domain, &tenant)?;
    let is_overridden = limiter.with_context(|context| {
        let overrides = context.overrides.limits(&domain.name, tenant.as_bytes());
        overrides.iter().any(|(name, _)| *name == limit)
    });
    // An override can be removed even after its limit has left the policy. Any other unknown name
    // is probably misspelt.
    if !is_overridden {
        find_limit(domain, &limit)?;
    }
    let subject = Subject::Override(domain.name.clone(), tenant, limit);
    store(&limiter, vec![removal(&subject)]).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewKey {
    digest: KeyDigest,
    tenant: String,
    plan: Option<String>,
    #[serde(default)]
    revoked: bool,
    expires_at: Option<Timestamp>,
    expires_in: Option<Span>,
}

pub(super) async fn set_keys(
    State(live): State<Live>,
    Path(domain): Path<String>,
    body: Body,
) -> Result<StatusCode, Problem> {
    let limiter = live.limiter();
    let new_keys: Vec<NewKey> = input::read_json(body).await?;
    let domain = find_domain(&limiter, &domain)?;
    if new_keys.len() > PAGE {
        return Err(Problem::bad_request(format!(
            "one call sets at most {PAGE} keys"
        )));
    }
    let mut changes = Vec::new();
    for new in new_keys {
        let key = ApiKey {
            tenant: tenant_name(domain, &new.tenant)?,
            plan: plan_name(domain, new.plan.as_deref())?,
            revoked: new.revoked,
        };
        let value = with_expiry(&limiter, key, new.expires_at, new.expires_in)?;
        let subject = Subject::Key(domain.name.clone(), new.digest);
        changes.push(setting(&subject, &value));
    }
    store(&limiter, changes).await
}

/// It succeeds only if the key then stops working, since whoever removes a key relies on that.
pub(super) async fn remove_key(
    State(live): State<Live>,
    Path((domain, digest)): Path<(String, String)>,
) -> Result<StatusCode, Problem> {
    let limiter = live.limiter();
    let domain = find_domain(&limiter, &domain)?;
    let digest: KeyDigest = digest.parse().map_err(Problem::bad_request)?;
    // Another replica may have stored the key a moment ago.
    limiter.follow_settings().await?;
    if domain.api_key(&digest).is_some() {
        return Err(Problem::new(
            StatusCode::CONFLICT,
            "this key is in the policy file; revoke it, or remove it there",
        ));
    }
    let is_set =
        limiter.with_context(|context| context.overrides.api_key(&domain.name, &digest).is_some());
    if !is_set {
        return Err(Problem::not_found("there is no such key"));
    }
    let subject = Subject::Key(domain.name.clone(), digest);
    store(&limiter, vec![removal(&subject)]).await
}

/// A setting's value as it is stored, with the time at which it ends.
fn with_expiry(
    limiter: &Limiter,
    value: impl Serialize,
    expires_at: Option<Timestamp>,
    expires_in: Option<Span>,
) -> Result<Value, Problem> {
    let now = limiter.store().view().now.unix();
    let expires_at = match (expires_at, expires_in) {
        (Some(_), Some(_)) => {
            return Err(Problem::bad_request(
                "give `expires_at` or `expires_in`, not both",
            ));
        }
        (Some(time), None) if time <= now.timestamp() => {
            return Err(Problem::bad_request("`expires_at` has passed"));
        }
        (Some(time), None) => Some(time),
        (None, Some(span)) => Some((now + span.0).timestamp()),
        (None, None) => None,
    };
    Ok(json!(Expiring { value, expires_at }))
}

fn setting(subject: &Subject, value: &Value) -> Change {
    (json!(subject).to_string(), Some(value.to_string()))
}

fn removal(subject: &Subject) -> Change {
    (json!(subject).to_string(), None)
}

async fn store(limiter: &Limiter, changes: Vec<Change>) -> Result<StatusCode, Problem> {
    limiter.change_settings(changes.clone()).await?;
    for (setting, value) in changes {
        let value = value.as_deref().unwrap_or("removed");
        tracing::info!(target: "audit", %setting, %value, "setting changed");
    }
    Ok(StatusCode::NO_CONTENT)
}
