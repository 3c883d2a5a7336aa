//! `weir test`: calls, waits and expected decisions, on a clock that the file moves.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Deserialize;

use super::{Outcome, chosen_domain, offline_limiter};
use crate::engine::{Coverage, Decision, Request};
use crate::limiter::Limiter;
use crate::policy::{Count, Files, Policy, Scalar, ScalarOrMap, Source, Span, shaped};
use crate::time::{Clock, MILLISECOND, Micros, SECOND};

/// A Monday that starts a year, and so every other period too.
const DEFAULT_START: Micros = 1_861_920_000 * SECOND;
const MOST_CALLS_IN_A_STEP: u64 = 10_000_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with `policy` and `tests`")]
struct Suite {
    policy: Scalar,
    domain: Option<Scalar>,
    tests: Vec<Test>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a test's `name` and `steps`")]
struct Test {
    name: Scalar,
    at: Option<jiff::Timestamp>,
    steps: Vec<Step>,
}

type Attributes = IndexMap<Scalar, Scalar>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a step with `call` or `wait`")]
struct Step {
    wait: Option<Span>,
    call: Option<Attributes>,
    times: Option<Count>,
    every: Option<Span>,
    finish: Option<Attributes>,
    expect: Option<ScalarOrMap<Expected>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Expected {
    result: Option<Scalar>,
    reason: Option<Scalar>,
    limit: Option<Scalar>,
    retry_after: Option<Scalar>,
    delay_ms: Option<Scalar>,
    would_refuse: Option<Scalar>,
    remaining: IndexMap<Scalar, Count>,
}

pub async fn run(paths: &[PathBuf]) -> Outcome {
    let (mut ran, mut failed) = (0, 0);
    for file in paths
        .iter()
        .map(|path| Files::at(path).list())
        .collect::<Result<Vec<_>, _>>()?
        .concat()
    {
        let mut suites = Vec::new();
        Source::read(&file)?.for_each_document(|document| {
            shaped::<Suite>(document).map(|suite| suites.push(suite))
        })?;
        for suite in suites {
            let path = file.parent().unwrap_or(Path::new("")).join(&*suite.policy);
            let policy = Arc::new(Policy::load(&path, Default::default())?);
            let domain = &chosen_domain(&policy, suite.domain.as_deref(), "`domain:`")
                .map_err(|cause| format!("{}: {cause}", file.display()))?
                .name;
            for test in &suite.tests {
                let clock = Clock::manual(
                    test.at
                        .map_or(Ok(DEFAULT_START), |at| at.as_microsecond().try_into())?,
                );
                let outcome = take_steps(
                    &offline_limiter(policy.clone(), clock.clone()).await?,
                    &clock,
                    domain,
                    &test.steps,
                )
                .await;
                (ran, failed) = (ran + 1, failed + usize::from(outcome.is_err()));
                match outcome {
                    Ok(()) => writeln!(io::stdout(), "ok: {}", &*test.name)?,
                    Err(cause) => writeln!(
                        io::stdout(),
                        "FAILED: {} ({}), {cause}",
                        &*test.name,
                        file.display()
                    )?,
                }
            }
        }
    }
    match (ran, failed) {
        (0, _) => Err("there are no tests".into()),
        (_, 0) => Ok(()),
        _ => Err(format!("{failed} of {ran} tests failed").into()),
    }
}

async fn take_steps(
    limiter: &Limiter,
    clock: &Clock,
    domain: &str,
    steps: &[Step],
) -> Result<(), String> {
    if steps.iter().all(|step| step.call.is_none()) {
        return Err("it makes no call".into());
    }
    for (number, step) in (1..).zip(steps) {
        take_step(limiter, clock, domain, step)
            .await
            .map_err(|cause| format!("step {number}: {cause}"))?;
    }
    Ok(())
}

async fn take_step(
    limiter: &Limiter,
    clock: &Clock,
    domain: &str,
    step: &Step,
) -> Result<(), String> {
    clock.advance(step.wait.map_or(0, |span| span.0));
    let Some(call) = &step.call else {
        let is_bare = step.expect.is_none()
            && step.times.is_none()
            && step.finish.is_none()
            && step.every.is_none();
        return if is_bare {
            Ok(())
        } else {
            Err("it has no `call`".into())
        };
    };
    let expected = match &step.expect {
        None => Expected::default(),
        Some(ScalarOrMap::Scalar(result)) => Expected {
            result: Some(Scalar(result.clone())),
            ..Expected::default()
        },
        Some(ScalarOrMap::Map(expected)) => expected.clone(),
    };
    let times = step.times.map_or(1, |count| count.0);
    if !(1..=MOST_CALLS_IN_A_STEP).contains(&times) {
        return Err(format!("`times` is from 1 to {MOST_CALLS_IN_A_STEP}"));
    }
    for number in 1..=times {
        let values: Vec<_> = call
            .values()
            .map(|value| value.replace("{n}", &number.to_string()))
            .collect();
        let decision = limiter
            .check(
                &Request::with(domain, call.keys().map(|key| &**key).zip(&values)),
                None,
            )
            .await;
        compare(&expected, &decision, number == times)
            .map_err(|cause| format!("call {number}: {cause}"))?;
        if let (Some(ticket), Some(report)) = (&decision.ticket, &step.finish) {
            let report = Request::with("", report.iter().map(|(key, value)| (&**key, &**value)));
            limiter
                .finish(ticket.as_bytes(), &report, None)
                .await
                .map_err(|cause| cause.to_string())?;
        }
        clock.advance(step.every.map_or(0, |span| span.0));
    }
    Ok(())
}

/// Figures that change from call to call are compared for the last one.
fn compare(expected: &Expected, decision: &Decision, is_last: bool) -> Result<(), String> {
    let refusal = decision.refusal.as_ref();
    let limit_of = |refusal: &crate::engine::Refusal| refusal.limit.map(|limit| limit.name.clone());
    let result = match refusal {
        Some(_) => "refused",
        // A misspelt attribute must not look like a pass.
        None if decision.coverage <= Coverage::NoLimit => "unmatched",
        None => "allowed",
    };
    let names_refusal =
        expected.limit.is_some() || expected.reason.is_some() || expected.retry_after.is_some();
    let facts = [
        (
            "result",
            Some(expected.result.as_deref().unwrap_or(if names_refusal {
                "refused"
            } else {
                "allowed"
            })),
            Some(result.into()),
        ),
        (
            "reason",
            expected.reason.as_deref(),
            refusal.map(|refusal| refusal.cause.name().into()),
        ),
        (
            "limit",
            expected.limit.as_deref(),
            refusal.and_then(limit_of),
        ),
        (
            "would_refuse",
            expected.would_refuse.as_deref(),
            decision.would_refuse.as_deref().and_then(limit_of),
        ),
        (
            "retry_after",
            expected.retry_after.as_deref().filter(|_| is_last),
            refusal
                .and_then(|refusal| refusal.retry_after_seconds())
                .map(|wait| wait.to_string()),
        ),
        (
            "delay_ms",
            expected.delay_ms.as_deref().filter(|_| is_last),
            Some(decision.delay.div_ceil(MILLISECOND).to_string()),
        ),
    ];
    let by = refusal
        .map(|refusal| {
            format!(
                " (refused by {})",
                limit_of(refusal).unwrap_or_else(|| refusal.cause.name().into())
            )
        })
        .unwrap_or_default();
    let differs = |name: &str, expected: &str, found: Option<String>| match found
        .as_deref()
        .unwrap_or("none")
    {
        found if found == expected => Ok(()),
        found => Err(format!("{name} is {found}, not {expected}{by}")),
    };
    for (name, expected, found) in facts {
        expected.map_or(Ok(()), |expected| differs(name, expected, found))?;
    }
    for (name, count) in expected.remaining.iter().filter(|_| is_last) {
        let standing = decision
            .statuses()
            .iter()
            .find(|standing| standing.limit.name == **name);
        differs(
            &format!("what remains of {}", &**name),
            &count.0.to_string(),
            standing.map(|standing| standing.remaining.to_string()),
        )?;
    }
    Ok(())
}
