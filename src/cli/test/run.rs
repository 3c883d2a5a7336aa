//! Runs the tests of each file, and prints a line for each.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::compare;
use super::suite::{Attributes, Step, Suite};
use crate::cli::domain::chosen_domain;
use crate::cli::offline::offline_limiter;
use crate::cli::result::CommandResult;
use crate::engine::{Decision, Request};
use crate::limiter::Limiter;
use crate::policy::{Files, Policy};
use crate::time::{Clock, SECOND, UnixTime};

/// Monday, 1 January 2029. A day, a week, a month and a year all start then.
const DEFAULT_START: UnixTime = UnixTime::from_micros(1_861_920_000 * SECOND);
const MAX_CALLS_IN_A_STEP: u64 = 10_000_000;

#[derive(Default)]
struct Totals {
    ran: usize,
    failed: usize,
}

pub async fn run(paths: &[PathBuf]) -> CommandResult {
    let mut files = Vec::new();
    for path in paths {
        files.extend(Files::at(path).list()?);
    }
    let mut totals = Totals::default();
    for file in &files {
        for suite in Suite::read_all(file)? {
            run_suite(file, &suite, &mut totals).await?;
        }
    }
    let Totals { ran, failed } = totals;
    if ran == 0 {
        return Err("there are no tests".into());
    }
    if failed > 0 {
        return Err(format!("{failed} of {ran} tests failed").into());
    }
    Ok(())
}

/// A test that fails is only counted. An error means that the suite could not be run at all.
async fn run_suite(file: &Path, suite: &Suite, totals: &mut Totals) -> CommandResult {
    let folder = file.parent().unwrap_or(Path::new(""));
    let policy = Policy::load(&folder.join(&*suite.policy), Default::default())?;
    let policy = Arc::new(policy);
    let file = file.display();
    let domain = chosen_domain(&policy, suite.domain.as_deref(), "`domain:`")
        .map_err(|cause| format!("{file}: {cause}"))?;
    for test in &suite.tests {
        let start = test.at.map_or(DEFAULT_START, UnixTime::from);
        let clock = Clock::manual(start);
        let runner = Runner {
            limiter: offline_limiter(policy.clone(), clock.clone()).await?,
            clock,
            domain: &domain.name,
        };
        let name: &str = &test.name;
        totals.ran += 1;
        match runner.take_steps(&test.steps).await {
            Ok(()) => writeln!(io::stdout(), "ok: {name}")?,
            Err(cause) => {
                totals.failed += 1;
                writeln!(io::stdout(), "FAILED: {name} ({file}), {cause}")?;
            }
        }
    }
    Ok(())
}

/// One test's limiter and clock. The errors of its methods say why the test failed.
struct Runner<'a> {
    limiter: Limiter,
    clock: Clock,
    domain: &'a str,
}

impl Runner<'_> {
    async fn take_steps(&self, steps: &[Step]) -> Result<(), String> {
        if steps.iter().all(|step| step.call.is_none()) {
            return Err("it makes no call".into());
        }
        for (number, step) in (1..).zip(steps) {
            self.take_step(step)
                .await
                .map_err(|cause| format!("step {number}: {cause}"))?;
        }
        Ok(())
    }

    async fn take_step(&self, step: &Step) -> Result<(), String> {
        if let Some(wait) = step.wait {
            self.clock.advance(wait.0);
        }
        let call = match &step.call {
            Some(call) => call,
            None if step.needs_call() => return Err("it has no `call`".into()),
            None => return Ok(()),
        };
        let expected = step.expected();
        let times = step.times.map_or(1, |count| count.0);
        if !(1..=MAX_CALLS_IN_A_STEP).contains(&times) {
            return Err(format!("`times` is from 1 to {MAX_CALLS_IN_A_STEP}"));
        }
        for number in 1..=times {
            let decision = self.check(call, number).await;
            let in_this_call = |cause| format!("call {number}: {cause}");
            compare::outcome(&expected, &decision).map_err(in_this_call)?;
            if number == times {
                compare::figures(&expected, &decision).map_err(in_this_call)?;
            }
            if let Some(ticket) = &decision.ticket
                && let Some(report) = &step.finish
            {
                self.finish(ticket, report).await?;
            }
            if let Some(pause) = step.every {
                self.clock.advance(pause.0);
            }
        }
        Ok(())
    }

    /// `{n}` in a value stands for the call's number within its step.
    async fn check(&self, call: &Attributes, number: u64) -> Decision<'_> {
        let number = number.to_string();
        let keys = call.keys().map(|key| &**key);
        let values: Vec<_> = call
            .values()
            .map(|value| value.replace("{n}", &number))
            .collect();
        let request = Request::with(self.domain, keys.zip(&values));
        self.limiter.check(&request, None).await
    }

    async fn finish(&self, ticket: &str, report: &Attributes) -> Result<(), String> {
        let attributes = report.iter().map(|(key, value)| (&**key, &**value));
        let request = Request::with("", attributes);
        match self.limiter.finish(ticket.as_bytes(), &request, None).await {
            Ok(_) => Ok(()),
            Err(cause) => Err(cause.to_string()),
        }
    }
}
