//! A decision that waits for the store.

use std::sync::Arc;

use super::amendment::LoweredAmendment;
use super::decision::Decision;
use super::gate::LoweredGate;
use super::refusal::Refusal;
use crate::store::{Operation, Outcome, Verdict};

#[derive(Debug, Default)]
pub struct PendingDecision<'p> {
    pub decision: Decision<'p>,
    /// What to ask the store. Without it the decision is final.
    pub operation: Option<Arc<Operation>>,
    /// The same for the observed limits, to be asked if the call passes. They have an operation of
    /// their own, so that they count just as they would if they were enforced.
    pub observed: Option<Box<Self>>,
    pub(super) limits: Vec<LoweredLimit<'p>>,
}

/// A limit whose charges are in the operation.
#[derive(Debug)]
pub(super) enum LoweredLimit<'p> {
    Gate(LoweredGate<'p>),
    Amendment(LoweredAmendment<'p>),
}

impl PendingDecision<'_> {
    pub fn may_delay(&self) -> bool {
        self.limits.iter().any(|limit| match limit {
            LoweredLimit::Gate(gate) => gate.may_delay(),
            LoweredLimit::Amendment(_) => false,
        })
    }

    /// Completes the decision from the outcome of its operation.
    pub fn complete(&mut self, outcome: &Outcome) {
        let decision = &mut self.decision;
        decision.now = outcome.now.unix();
        decision.degraded = outcome.fault.is_some();
        decision.statuses.reserve_exact(self.limits.len());
        let mut refusals = Vec::new();
        for limit in &self.limits {
            let status = match limit {
                LoweredLimit::Amendment(amendment) => amendment.raise(outcome),
                LoweredLimit::Gate(gate) => {
                    let result = gate.raise(outcome);
                    decision.delay = decision.delay.max(result.delay);
                    refusals.extend(result.refusal);
                    result.status
                }
            };
            decision.statuses.push(status);
        }

        // The verdict alone says whether the call passes: a call that the store did not admit was
        // not counted. The gates only name the cause, and if none can, the store is at fault.
        decision.refusal = match outcome.verdict {
            Verdict::Admitted => None,
            Verdict::Refused { .. } | Verdict::Repeated | Verdict::Expired => {
                Some(Refusal::merge_all(refusals).unwrap_or_else(Refusal::store_failure))
            }
        };
    }

    /// Completes the decision of a call whose operation has no outcome: its route fails closed, or
    /// the fallback is full.
    pub fn fail_closed(&mut self) {
        self.decision.degraded = true;
        self.decision.refusal = Some(Refusal::store_failure());
    }
}
