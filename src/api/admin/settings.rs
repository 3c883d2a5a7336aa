//! Plans, overrides and keys.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{find_domain, find_limit};
use crate::api::Live;
use crate::api::http::input;
use crate::api::http::problem::Problem;
use crate::engine::{self, LONGEST_REPORTED_TENANT, Request};
use crate::limiter::Limiter;
use crate::policy::{
    ApiKey, Domain, Expiring, KeyDigest, Override, Span, Subject, Subscription, Tenant, Zone,
};
use crate::store::{Change, PAGE};
use crate::time::timestamp;

type Done = Result<StatusCode, Problem>;

pub async fn show_tenant(
    State(live): State<Live>,
    Path((domain, tenant)): Path<(String, String)>,
) -> Result<Json<Value>, Problem> {
    let limiter = live.limiter();
    let domain = find_domain(&limiter, &domain)?;
    let tenant = tenant_name(domain, &tenant)?;
    limiter.follow_settings().await?;
    limiter.look(|context| {
        let (overrides, name) = (context.overrides, tenant.as_bytes());
        let limits = overrides.limits(&domain.name, name).iter().filter(|(_, given)| given.holds(context.now));
        let limits: serde_json::Map<_, _> = limits.map(|(limit, given)| (limit.clone(), json!(given))).collect();
        let set = overrides.api_keys(&domain.name).filter(|(_, key)| key.value.tenant == tenant);
        let set = set.map(|(digest, key)| (digest, &key.value, key.expires_at, "override"));
        let in_file = domain.api_keys().filter(|(digest, key)| key.tenant == tenant && overrides.api_key(&domain.name, digest).is_none());
        let keys = set.chain(in_file.map(|(digest, key)| (digest, key, None, "file")));
        let keys = keys.map(|(digest, key, expires_at, source)| {
            json!({ "digest": digest, "plan": key.plan, "revoked": key.revoked, "expires_at": expires_at, "source": source })
        });
        Ok(Json(json!({
            "tenant": tenant,
            "terms": engine::terms(context, domain, &Request::with(&domain.name, [("tenant", name)]))?,
            "plan": overrides.subscription(&domain.name, name, context.now),
            "overrides": limits,
            "keys": keys.collect::<Vec<_>>(),
        })))
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewPlan {
    plan: Option<String>,
    time_zone: Option<Zone>,
    billing_day: Option<u64>,
    expires_at: Option<Timestamp>,
    expires_in: Option<Span>,
}

pub async fn set_plan(
    State(live): State<Live>,
    Path((domain, tenant)): Path<(String, String)>,
    call: Body,
) -> Done {
    let (limiter, new) = (
        live.limiter(),
        input::parse::<NewPlan>(&input::bytes(call).await?)?,
    );
    let domain = find_domain(&limiter, &domain)?;
    let subscription = Subscription {
        plan: plan_name(domain, new.plan)?,
        time_zone: new.time_zone,
        billing_day: new
            .billing_day
            .map(Tenant::billing_day)
            .transpose()
            .map_err(Problem::bad)?,
    };
    let value = expiring(&limiter, subscription, new.expires_at, new.expires_in)?;
    store(
        &limiter,
        vec![(
            Subject::Plan(domain.name.clone(), tenant_name(domain, &tenant)?),
            Some(value),
        )],
    )
    .await
}

pub async fn remove_plan(
    State(live): State<Live>,
    Path((domain, tenant)): Path<(String, String)>,
) -> Done {
    let limiter = live.limiter();
    let domain = find_domain(&limiter, &domain)?;
    store(
        &limiter,
        vec![(
            Subject::Plan(domain.name.clone(), tenant_name(domain, &tenant)?),
            None,
        )],
    )
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewOverride {
    value: Override,
    expires_at: Option<Timestamp>,
    expires_in: Option<Span>,
}

pub async fn set_override(
    State(live): State<Live>,
    Path((domain, tenant, limit)): Path<(String, String, String)>,
    call: Body,
) -> Done {
    let (limiter, new) = (
        live.limiter(),
        input::parse::<NewOverride>(&input::bytes(call).await?)?,
    );
    let domain = find_domain(&limiter, &domain)?;
    let known = find_limit(domain, &limit)?;
    known
        .allowance
        .adjusted(&new.value.adjustment)
        .map_err(Problem::bad)?;
    let value = expiring(&limiter, new.value, new.expires_at, new.expires_in)?;
    store(
        &limiter,
        vec![(
            Subject::Override(domain.name.clone(), tenant_name(domain, &tenant)?, limit),
            Some(value),
        )],
    )
    .await
}

/// The limit may have left the policy since.
pub async fn remove_override(
    State(live): State<Live>,
    Path((domain, tenant, limit)): Path<(String, String, String)>,
) -> Done {
    let limiter = live.limiter();
    let domain = find_domain(&limiter, &domain)?;
    let tenant = tenant_name(domain, &tenant)?;
    if !limiter.look(|context| {
        context
            .overrides
            .limits(&domain.name, tenant.as_bytes())
            .iter()
            .any(|(name, _)| *name == limit)
    }) {
        find_limit(domain, &limit)?;
    }
    store(
        &limiter,
        vec![(Subject::Override(domain.name.clone(), tenant, limit), None)],
    )
    .await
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

pub async fn set_keys(State(live): State<Live>, Path(domain): Path<String>, call: Body) -> Done {
    let (limiter, keys) = (
        live.limiter(),
        input::parse::<Vec<NewKey>>(&input::bytes(call).await?)?,
    );
    let domain = find_domain(&limiter, &domain)?;
    if keys.len() > PAGE {
        return Err(Problem::bad(format!("one call sets at most {PAGE} keys")));
    }
    let mut settings = Vec::new();
    for new in keys {
        let key = ApiKey {
            tenant: tenant_name(domain, &new.tenant)?,
            plan: plan_name(domain, new.plan)?,
            revoked: new.revoked,
        };
        let value = expiring(&limiter, key, new.expires_at, new.expires_in)?;
        settings.push((Subject::Key(domain.name.clone(), new.digest), Some(value)));
    }
    store(&limiter, settings).await
}

pub async fn remove_key(
    State(live): State<Live>,
    Path((domain, digest)): Path<(String, String)>,
) -> Done {
    let limiter = live.limiter();
    let (domain, digest) = (
        find_domain(&limiter, &domain)?,
        digest.parse().map_err(Problem::bad)?,
    );
    limiter.follow_settings().await?;
    // Somebody who removes a key must not be left believing that it has stopped working.
    match limiter.look(|context| {
        (
            context.overrides.api_key(&domain.name, &digest).is_some(),
            domain.api_key(&digest).is_some(),
        )
    }) {
        (true, false) => {
            store(
                &limiter,
                vec![(Subject::Key(domain.name.clone(), digest), None)],
            )
            .await
        }
        (_, true) => Err(Problem::new(
            StatusCode::CONFLICT,
            "this key is in the policy file; revoke it, or remove it there",
        )),
        (false, false) => Err(Problem::new(StatusCode::NOT_FOUND, "there is no such key")),
    }
}

pub(super) fn tenant_name(domain: &Domain, sent: &str) -> Result<String, Problem> {
    let name = Some(domain.tenant_name(sent))
        .filter(|name| (1..=LONGEST_REPORTED_TENANT).contains(&name.len()));
    name.ok_or_else(|| {
        Problem::bad(format!(
            "a tenant's name has 1 to {LONGEST_REPORTED_TENANT} bytes"
        ))
    })
}

fn plan_name(domain: &Domain, sent: Option<String>) -> Result<Option<String>, Problem> {
    sent.map(|name| domain.find_plan(&name).map(|plan| plan.name.clone()))
        .transpose()
        .map_err(Problem::bad)
}

fn expiring(
    limiter: &Limiter,
    value: impl Serialize,
    at: Option<Timestamp>,
    after: Option<Span>,
) -> Result<Value, Problem> {
    let now = limiter.store().view().now;
    let expires_at = match (at, after) {
        (Some(_), Some(_)) => {
            return Err(Problem::bad("give `expires_at` or `expires_in`, not both"));
        }
        (Some(at), None) if at <= timestamp(now) => {
            return Err(Problem::bad("`expires_at` has passed"));
        }
        (at, after) => at.or(after.map(|span| timestamp(now + span.0))),
    };
    Ok(json!(Expiring { value, expires_at }))
}

async fn store(limiter: &Limiter, settings: Vec<(Subject, Option<Value>)>) -> Done {
    let changes = settings.iter().map(|(subject, value)| {
        (
            json!(subject).to_string(),
            value.as_ref().map(Value::to_string),
        )
    });
    let changes: Vec<Change> = changes.collect();
    limiter.change_settings(changes.clone()).await?;
    for (setting, value) in changes {
        tracing::info!(target: "audit", %setting, value = %value.as_deref().unwrap_or("removed"), "setting changed");
    }
    Ok(StatusCode::NO_CONTENT)
}
