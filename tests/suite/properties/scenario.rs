//! A policy and what happens under it. The steps do not depend on weir's answers, so any of them
//! can be left out to find the few that a failure needs.

use super::call::Call;
use super::conditions::Attributes;
use super::policy::{Change, Policy};
use super::time::{Micros, timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Venue {
    Memory,
    /// Redis counts by the test's clock.
    Redis,
    /// Time cannot be moved here, so all periods are long beside a scenario.
    RedisOnItsOwnClock,
}

impl Venue {
    /// Most seeds run in memory, where a step costs least.
    pub fn of(seed: u64) -> Self {
        match seed % 16 {
            0 => Self::RedisOnItsOwnClock,
            1 => Self::Redis,
            _ => Self::Memory,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub venue: Venue,
    /// Where a clock that the test moves starts.
    pub start: Micros,
    pub policy: Policy,
    pub steps: Vec<Step>,
}

/// Names a check, for the finishes and renewals that follow it.
pub type CallId = usize;

#[derive(Clone, Debug)]
pub enum Step {
    Check(CallId, Call),
    Finish(CallId, Attributes),
    Renew(CallId),
    Charge(Call),
    Refund(Call),
    ReportUtilisation {
        limit: &'static str,
        call: Call,
        percent: u64,
        life: Micros,
    },
    Advance(Micros),
    Reload(Box<Policy>),
    SetPlan {
        tenant: &'static str,
        plan: Option<&'static str>,
        life: Option<Micros>,
    },
    SetOverride {
        tenant: &'static str,
        limit: &'static str,
        change: Option<Change>,
        life: Option<Micros>,
    },
}

impl Scenario {
    /// The first policy, and each that is reloaded.
    pub fn policies_mut(&mut self) -> Vec<&mut Policy> {
        let mut policies = vec![&mut self.policy];
        for step in &mut self.steps {
            if let Step::Reload(policy) = step {
                policies.push(policy);
            }
        }
        policies
    }

    pub fn text(&self) -> String {
        let mut text = format!("{:?}, from {}\n", self.venue, timestamp(self.start));
        text += &self.policy.text("api");
        for (index, step) in self.steps.iter().enumerate() {
            text += &match step {
                Step::Reload(policy) => format!("step {index}: Reload\n{}", policy.text("api")),
                _ => format!("step {index}: {step:?}\n"),
            };
        }
        text
    }
}
