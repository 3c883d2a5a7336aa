//! Says what a policy makes of a call, and why.

use serde::{Deserialize, Serialize};

use super::caller::Caller;
use super::context::Context;
use super::demand::{Applicability, Demands, Mismatch};
use super::prepare::prepare_enforcing_all;
use super::refusal::Refusal;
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
    let demands = Demands::new(&caller, request)?;
    let mut limits = Vec::new();
    for limit in domain.limits() {
        let (counts, why_not) = match demands.on(limit)? {
            Applicability::Applies(demand) => (Some(demand.amount), None),
            Applicability::DoesNotApply(mismatch) => (None, Some(why_not(&caller, mismatch))),
        };
        limits.push(LimitExplanation {
            name: limit.name.clone(),
            allows: caller.allowance(limit).to_string(),
            observed: limit.is_observed(),
            counts,
            why_not,
            remaining: None,
        });
    }

    let (pending, _) = prepare_enforcing_all(context, request);
    let sent_keys = request.entries.iter().map(|entry| entry.key);
    let unread = sent_keys.filter(|key| domain.schema.id(key).is_none());
    Ok(Explanation {
        route: caller.route.name.clone(),
        cost: demands.cost.unwrap_or(caller.route.cost),
        plan: caller.plan.map(|plan| plan.name.clone()),
        priority: caller.priority.name().into(),
        refusal: pending.decision.refusal.map(describe),
        unread: unread
            .map(|key| String::from_utf8_lossy(key).into_owned())
            .collect(),
        limits,
    })
}

fn describe(refusal: Refusal) -> String {
    let cause = refusal.cause.name();
    let sentence = match refusal.limit {
        Some(limit) => format!("{cause} by {}.", limit.name),
        None => format!("{cause}."),
    };
    match refusal.detail {
        Some(detail) => format!("{sentence} {detail}"),
        None => sentence,
    }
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
