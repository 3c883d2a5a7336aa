//! The JSON of a decision. For a refusal it is also the problem+json body for the end client.

use http::StatusCode;
use serde::Serialize;

use crate::engine::{Cause, Decision, Refusal};
use crate::time::{MILLISECOND, whole_seconds};

#[derive(Serialize)]
struct Body<'d> {
    #[serde(flatten)]
    problem: Option<Problem<'d>>,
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
struct Problem<'d> {
    #[serde(rename = "type")]
    kind: &'static str,
    title: &'static str,
    status: u16,
    detail: String,
    #[serde(rename = "violated-policies")]
    violated: Vec<&'d str>,
    reason: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<&'d str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after: Option<u64>,
}

#[derive(Serialize)]
pub struct LimitBody<'d> {
    pub name: &'d str,
    pub limit: u64,
    pub remaining: u64,
    pub reset: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub warning: bool,
}

pub fn status(decision: &Decision) -> StatusCode {
    match &decision.refusal {
        None => StatusCode::OK,
        Some(refusal) if refusal.cause.is_unavailable() => StatusCode::SERVICE_UNAVAILABLE,
        Some(_) => StatusCode::TOO_MANY_REQUESTS,
    }
}

pub fn limits<'d>(decision: &'d Decision) -> Vec<LimitBody<'d>> {
    let limits = decision.limits().map(|each| LimitBody {
        name: &each.limit.name,
        limit: each.size,
        remaining: each.remaining,
        reset: whole_seconds(each.reset),
        warning: each.warns(),
    });
    limits.collect()
}

pub fn delay_ms(decision: &Decision) -> u64 {
    decision.delay.div_ceil(MILLISECOND)
}

pub fn json(decision: &Decision) -> Vec<u8> {
    let body = Body {
        problem: decision
            .refusal
            .as_ref()
            .map(|refusal| problem(decision, refusal)),
        allowed: decision.is_allowed(),
        limits: limits(decision),
        delay_ms: Some(delay_ms(decision)).filter(|delay| *delay > 0),
        ticket: decision.ticket.as_deref(),
        degraded: decision.degraded,
    };
    let mut json = Vec::with_capacity(512);
    // Strings and numbers always serialise.
    let _ = serde_json::to_writer(&mut json, &body);
    json
}

fn problem<'d>(decision: &'d Decision, refusal: &Refusal<'d>) -> Problem<'d> {
    const EXCEEDED: &str = "https://iana.org/assignments/http-problem-types#quota-exceeded";
    const REDUCED: &str =
        "https://iana.org/assignments/http-problem-types#temporary-reduced-capacity";
    const ABNORMAL: &str =
        "https://iana.org/assignments/http-problem-types#abnormal-usage-detected";
    let (kind, title, said_of_limit) = match refusal.cause {
        Cause::Rate => (EXCEEDED, "Too many requests", "is used up."),
        Cause::Concurrency => (
            EXCEEDED,
            "Too many requests at once",
            "allows no more calls in flight.",
        ),
        Cause::Quota => (EXCEEDED, "Quota used up", "is used up."),
        Cause::TooLarge => (
            EXCEEDED,
            "Request too costly",
            "can never fit this call, so waiting will not help.",
        ),
        Cause::Blocked => (ABNORMAL, "Caller blocked", "keeps this caller out."),
        Cause::Invalid => (ABNORMAL, "Request cannot be counted", ""),
        Cause::Shed | Cause::StoreFailure => (
            REDUCED,
            "Service temporarily unavailable",
            "is shedding load.",
        ),
    };
    let limit = refusal.limit.map(|limit| &*limit.name);
    let detail = match (limit, &refusal.detail) {
        (Some(limit), Some(detail)) => {
            ["The limit ", limit, " ", said_of_limit, " ", detail].concat()
        }
        (Some(limit), None) => ["The limit ", limit, " ", said_of_limit].concat(),
        (None, Some(detail)) => detail.clone(),
        (None, None) => "Limits cannot be checked just now.".into(),
    };
    let others = decision
        .limits()
        .filter(|each| each.refused)
        .map(|each| &*each.limit.name);
    Problem {
        kind,
        title,
        status: status(decision).as_u16(),
        detail,
        violated: limit
            .into_iter()
            .chain(others.filter(|other| Some(*other) != limit))
            .collect(),
        reason: refusal.cause.name(),
        limit,
        retry_after: refusal.retry_after_seconds(),
    }
}
