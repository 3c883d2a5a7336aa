//! Holds a decision against what a step expects. An error names the first difference.

use super::suite::Expected;
use crate::engine::{Coverage, Decision, Refusal};
use crate::time::MILLISECOND;

/// Compares what must be true of every call of a step.
pub fn outcome(expected: &Expected, decision: &Decision) -> Result<(), String> {
    let refusal = decision.refusal.as_ref();
    let result = match refusal {
        Some(_) => "refused",
        // A misspelt attribute must not look like a pass.
        None if decision.coverage <= Coverage::NoLimit => "unmatched",
        None => "allowed",
    };
    expect(decision, "result", expected.result(), Some(result))?;
    if let Some(reason) = &expected.reason {
        let found = refusal.map(|refusal| refusal.cause.name());
        expect(decision, "reason", reason, found)?;
    }
    if let Some(limit) = &expected.limit {
        expect(decision, "limit", limit, refusal.and_then(limit_name))?;
    }
    if let Some(limit) = &expected.would_refuse {
        let found = decision.would_refuse.as_deref().and_then(limit_name);
        expect(decision, "would_refuse", limit, found)?;
    }
    Ok(())
}

/// Compares the figures that change from call to call, and so are expected only of a step's last.
pub fn figures(expected: &Expected, decision: &Decision) -> Result<(), String> {
    if let Some(seconds) = &expected.retry_after {
        let found = decision
            .refusal
            .as_ref()
            .and_then(Refusal::retry_after_seconds);
        expect(decision, "retry_after", seconds, found)?;
    }
    if let Some(delay_ms) = &expected.delay_ms {
        let found = decision.delay.div_ceil(MILLISECOND);
        expect(decision, "delay_ms", delay_ms, Some(found))?;
    }
    for (limit, count) in &expected.remaining {
        let limit: &str = limit;
        let status = decision
            .statuses()
            .iter()
            .find(|status| status.limit.name == limit);
        let found = status.map(|status| status.remaining);
        let what = format!("what remains of {limit}");
        expect(decision, &what, &count.0.to_string(), found)?;
    }
    Ok(())
}

/// Values are compared as text, so that a step can expect `none` of any of them.
fn expect(
    decision: &Decision,
    what: &str,
    expected: &str,
    found: Option<impl ToString>,
) -> Result<(), String> {
    let found = found.map_or_else(|| "none".into(), |found| found.to_string());
    if found == expected {
        return Ok(());
    }
    let mut message = format!("{what} is {found}, not {expected}");
    if let Some(refusal) = &decision.refusal {
        let refuser = limit_name(refusal).unwrap_or(refusal.cause.name());
        message += &format!(" (refused by {refuser})");
    }
    Err(message)
}

fn limit_name<'r>(refusal: &'r Refusal) -> Option<&'r str> {
    refusal.limit.map(|limit| limit.name.as_str())
}
