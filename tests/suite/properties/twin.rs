//! Runs a policy's observed limits a second time, alone and enforced, on the calls that the enforced
//! limits pass. The twin must refuse just the calls that the first run says it would refuse.

use super::finding::{Finding, Property, require};
use super::policy::{Mode, Policy};
use super::replica::Site;
use super::run::{Event, Run};
use super::scenario::Step;
use super::time::Micros;

pub struct Twin<'a> {
    run: Run<'a>,
}

fn observed_limits_enforced(policy: &Policy) -> Policy {
    let mut enforced = policy.clone();
    for limit in &policy.limits {
        if policy.mode_of(limit) == Mode::Enforce {
            enforced.remove_limit(limit.name);
        }
    }
    enforced.mode = Mode::Enforce;
    for limit in &mut enforced.limits {
        limit.mode = None;
    }
    enforced
}

fn limit_names(policy: &Policy) -> Vec<&str> {
    let mut names: Vec<&str> = policy.limits.iter().map(|limit| limit.name).collect();
    names.sort_unstable();
    names
}

impl<'a> Twin<'a> {
    /// None if nothing is observed, or if an observed limit earns from an enforced one.
    pub async fn start(site: &'a Site, policy: &Policy, now: Micros) -> Option<Self> {
        let enforced = observed_limits_enforced(policy);
        if enforced.limits.is_empty() {
            return None;
        }
        let run = Run::start(site, enforced, now).await?;
        Some(Self { run })
    }

    /// Follows a step of the first run. Returns None once the two can no longer be compared.
    pub async fn follow(mut self, step: &Step, first: &Event) -> Result<Option<Self>, Finding> {
        let is_comparable = match (step, first) {
            (Step::Reload(policy), Event::Reloaded { has_compiled }) => {
                !has_compiled || self.reload(policy).await?
            }
            (_, Event::Checked(checked)) if checked.refusal.is_some() => true,
            _ => {
                let second = self.run.step(step).await?;
                compare(first, &second)?
            }
        };
        Ok(is_comparable.then_some(self))
    }

    /// A limit that changes its mode keeps its counts, which the twin does not have.
    async fn reload(&mut self, policy: &Policy) -> Result<bool, Finding> {
        let enforced = observed_limits_enforced(policy);
        if limit_names(&enforced) != limit_names(&self.run.rules.policy) {
            return Ok(false);
        }
        let reloaded = self.run.step(&Step::Reload(Box::new(enforced))).await?;
        Ok(matches!(reloaded, Event::Reloaded { has_compiled: true }))
    }
}

/// Says whether the runs are still alike. A ticket's life also depends on the enforced limits and on
/// delays, so one run's ticket may rightly expire before the other's.
fn compare(first: &Event, second: &Event) -> Result<bool, Finding> {
    match (first, second) {
        (Event::Checked(observed), Event::Checked(enforced)) => {
            require!(
                observed.would_refuse == enforced.refusal,
                Property::ObservedAsEnforced,
                "observed: {observed:?}, enforced: {enforced:?}"
            );
            Ok(true)
        }
        (Event::Redeemed(observed), Event::Redeemed(enforced)) => {
            Ok(enforced.is_none() || observed == enforced)
        }
        _ => Ok(true),
    }
}
