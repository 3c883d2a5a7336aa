//! The JSON of a decision. For a refusal it is also the problem+json body for the end client.

use http::StatusCode;
use serde::Serialize;

use crate::engine::{Cause, Decision, Refusal};
use crate::time::{MILLISECOND, whole_seconds};

// The problem types that the IETF's draft on `RateLimit` headers defines.
const QUOTA_EXCEEDED: &str = "https://iana.org/assignments/http-problem-types#quota-exceeded";
const REDUCED_CAPACITY: &str =
    "https://iana.org/assignments/http-problem-types#temporary-reduced-capacity";
const ABNORMAL_USAGE: &str =
    "https://iana.org/assignments/http-problem-types#abnormal-usage-detected";

#[derive(Serialize)]
struct DecisionBody<'d> {
    #[serde(flatten)]
    refusal: Option<RefusalBody<'d>>,
    allowed: bool,
    limits: Vec<LimitBody<'d>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delay_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ticket: Option<&'d str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    degraded: bool,
}

#[derive(Serialize)]
struct RefusalBody<'d> {
    #[serde(rename = "type")]
    problem_type: &'static str,
    title: &'static str,
    status: u16,
    detail: String,
    #[serde(rename = "violated-policies")]
    violated_policies: Vec<&'d str>,
    reason: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<&'d str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after: Option<u64>,
}

#[derive(Serialize)]
pub(super) struct LimitBody<'d> {
    pub name: &'d str,
    pub limit: u64,
    pub remaining: u64,
    pub reset: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub warning: bool,
}

pub(super) fn status(decision: &Decision) -> StatusCode {
    match &decision.refusal {
        None => StatusCode::OK,
        Some(refusal) if refusal.cause.is_unavailable() => StatusCode::SERVICE_UNAVAILABLE,
        Some(_) => StatusCode::TOO_MANY_REQUESTS,
    }
}

/// Where the caller stands with each limit that it may know about.
pub(super) fn limits<'d>(decision: &'d Decision) -> Vec<LimitBody<'d>> {
    let limits = decision.limits().map(|status| LimitBody {
        name: &status.limit.name,
        limit: status.size,
        remaining: status.remaining,
        reset: whole_seconds(status.reset),
        warning: status.warns(),
    });
    limits.collect()
}

pub(super) fn delay_ms(decision: &Decision) -> u64 {
    decision.delay.div_ceil(MILLISECOND)
}

pub(super) fn json(decision: &Decision) -> Vec<u8> {
    let refusal = decision.refusal.as_ref();
    let delay_ms = delay_ms(decision);
    let body = DecisionBody {
        refusal: refusal.map(|refusal| refusal_body(decision, refusal)),
        allowed: decision.is_allowed(),
        limits: limits(decision),
        delay_ms: (delay_ms > 0).then_some(delay_ms),
        ticket: decision.ticket.as_deref(),
        degraded: decision.degraded,
    };
    let mut json = Vec::with_capacity(512);
    // Writing strings and numbers to memory cannot fail.
    let _ = serde_json::to_writer(&mut json, &body);
    json
}

fn refusal_body<'d>(decision: &'d Decision, refusal: &Refusal<'d>) -> RefusalBody<'d> {
    let limit = refusal.limit.map(|limit| &*limit.name);
    // The limit that the refusal names comes first, and then the others that had no room.
    let mut violated_policies = Vec::from_iter(limit);
    for status in decision.limits() {
        if status.refused && limit != Some(&status.limit.name) {
            violated_policies.push(&status.limit.name);
        }
    }
    RefusalBody {
        problem_type: problem_type(refusal.cause),
        title: title(refusal.cause),
        status: status(decision).as_u16(),
        detail: detail(refusal),
        violated_policies,
        reason: refusal.cause.name(),
        limit,
        retry_after: refusal.retry_after_seconds(),
    }
}

fn problem_type(cause: Cause) -> &'static str {
    match cause {
        Cause::Rate | Cause::Concurrency | Cause::Quota | Cause::TooLarge => QUOTA_EXCEEDED,
        Cause::Blocked | Cause::Invalid => ABNORMAL_USAGE,
        Cause::Shed | Cause::StoreFailure => REDUCED_CAPACITY,
    }
}

fn title(cause: Cause) -> &'static str {
    match cause {
        Cause::Rate => "Too many requests",
        Cause::Concurrency => "Too many requests at once",
        Cause::Quota => "Quota used up",
        Cause::TooLarge => "Request too costly",
        Cause::Blocked => "Caller blocked",
        Cause::Invalid => "Request cannot be counted",
        Cause::Shed | Cause::StoreFailure => "Service temporarily unavailable",
    }
}

fn detail(refusal: &Refusal) -> String {
    let Some(limit) = refusal.limit else {
        let detail = refusal.detail.as_deref();
        return detail
            .unwrap_or("Limits cannot be checked just now.")
            .into();
    };
    let predicate = match refusal.cause {
        Cause::Rate | Cause::Quota => "is used up.",
        Cause::Concurrency => "allows no more calls in flight.",
        Cause::TooLarge => "can never fit this call, so waiting will not help.",
        Cause::Blocked => "keeps this caller out.",
        Cause::Invalid => "cannot count this call.",
        Cause::Shed | Cause::StoreFailure => "is shedding load.",
    };
    match &refusal.detail {
        Some(detail) => ["The limit ", &limit.name, " ", predicate, " ", detail].concat(),
        None => ["The limit ", &limit.name, " ", predicate].concat(),
    }
}
