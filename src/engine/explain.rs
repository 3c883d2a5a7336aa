//! Says what a policy makes of a call, and why.

use serde::{Deserialize, Serialize};

use super::Context;
use super::caller::{Caller, Mismatch};
use super::prepare::{prepare_enforcing_all, usage};
use super::request::{Invalid, Request};
use crate::policy::{AttributeId, Domain};

#[derive(Serialize, Deserialize)]
pub struct Explanation {
    pub route: String,
    pub cost: u64,
    pub plan: Option<String>,
    pub priority: String,
    /// Why the call cannot pass, whatever the counts are.
    pub refusal: Option<String>,
    /// Attributes that nothing in the policy reads, which are often misspelt.
    pub unread: Vec<String>,
    /// In the order of the domain's limits.
    pub limits: Vec<LimitExplanation>,
}

#[derive(Serialize, Deserialize)]
pub struct LimitExplanation {
    pub name: String,
    pub allows: String,
    pub observed: bool,
    /// What the call adds to the count, if the limit applies.
    pub counts: Option<u64>,
    /// Why it does not.
    pub why_not: Option<String>,
    /// Known only to a running weir.
    pub remaining: Option<u64>,
}

pub fn explain(
    context: Context,
    domain: &Domain,
    request: &Request,
) -> Result<Explanation, Invalid> {
    let caller = Caller::identify(context, domain, request)?;
    let (exempt, cost) = (
        caller.is_exempt(),
        caller.attributes.amount(AttributeId::COST)?,
    );
    let limits = domain.limits().map(|limit| {
        let usage = usage(&caller, request, limit, exempt, cost)?;
        Ok(LimitExplanation {
            name: limit.name.clone(),
            allows: caller.allowance(limit).to_string(),
            observed: limit.is_observed(),
            counts: usage.as_ref().ok().map(|usage| usage.amount),
            why_not: usage.err().map(|mismatch| why_not(&caller, mismatch)),
            remaining: None,
        })
    });
    let refusal = prepare_enforcing_all(context, request)
        .0
        .decision
        .refusal
        .map(|refusal| {
            let limit = refusal
                .limit
                .map(|limit| format!(" by {}", limit.name))
                .unwrap_or_default();
            format!(
                "{}{limit}. {}",
                refusal.cause.name(),
                refusal.detail.unwrap_or_default()
            )
            .trim_end()
            .to_owned()
        });
    let unread = request
        .entries
        .iter()
        .filter(|entry| domain.schema.id(entry.key).is_none());
    Ok(Explanation {
        route: caller.route.name.clone(),
        cost: cost.unwrap_or(caller.route.cost),
        plan: caller.plan.map(|plan| plan.name.clone()),
        priority: caller.priority.name().into(),
        refusal,
        unread: unread
            .map(|entry| String::from_utf8_lossy(entry.key).into_owned())
            .collect(),
        limits: limits.collect::<Result<_, Invalid>>()?,
    })
}

fn why_not(caller: &Caller, mismatch: Mismatch) -> String {
    match mismatch {
        Mismatch::Exempt => "the caller is exempt".into(),
        Mismatch::NoAmount => "the call gives no amount for it".into(),
        Mismatch::Route => format!("not on the route {}", caller.route.name),
        Mismatch::Missing(AttributeId::TENANT) if caller.attributes.key_is_unknown => {
            "the API key is unknown, so there is no `tenant`".into()
        }
        Mismatch::Missing(id) => format!("the call has no `{}`", caller.domain.schema.name(id)),
        Mismatch::When => "its `when` does not hold".into(),
        Mismatch::Unless => "its `unless` holds".into(),
    }
}
