//! Applies an operation whose keys lie on several shards of a cluster.
//!
//! One script call reaches only one shard, so the operation is split into a part for each. The
//! parts of a settlement or a correction are independent, and are sent at once. Each shard keeps
//! its own ledger, so each part of a settlement counts once by itself.
//!
//! The parts of a check go one after another, and all or none must count:
//!
//! | A part | The earlier parts | The later parts | The check |
//! |---|---|---|---|
//! | Is admitted, by Redis or the fallback | Stay | Are sent | Passes if all are |
//! | Is refused | Are given back | Are only read, for the headers and the wait | Is refused |
//! | Fails, and may not fall back | Are given back | Are not sent | Fails |
//! | Is awaited when the caller leaves | Are given back | Are not sent | Has no answer |
//!
//! Until a part has been given back, other calls see its use. So a cluster may refuse too much for
//! a moment, but it never admits too much.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;

use super::nodes::Nodes;
use super::reconcile::apply_on_one_node;
use crate::store::charge::{Action, Charge, ChargeClass, ChargeId, Charges, Effect};
use crate::store::claim::ClaimKind;
use crate::store::error::StoreError;
use crate::store::operation::{IfStoreFails, Operation, Undo};
use crate::store::outcome::{Outcome, Reading, Verdict};
use crate::time::{StoreTime, UnixTime};

/// The charges of one shard.
struct Part {
    operation: Arc<Operation>,
    /// For each of its charges, the index that it has in the whole operation.
    indexes: Vec<usize>,
}

pub fn spans_shards(nodes: &Nodes, operation: &Operation) -> bool {
    let shard = operation.shard();
    nodes.is_clustered() && operation.keys().any(|(key, _)| key.shard() != shard)
}

pub async fn apply_in_parts(
    nodes: &Nodes,
    whole: &Operation,
    deadline: Instant,
) -> Result<Outcome, StoreError> {
    match whole {
        Operation::Check { .. } => apply_in_turn(nodes, whole, deadline).await,
        Operation::Settlement { .. } | Operation::Correction { .. } => {
            apply_at_once(nodes, whole, deadline).await
        }
    }
}

/// The caller's own limits go first, so that a spent caller never troubles the capacity that all
/// share. Quotas come next, and so seldom need giving back. Refunds go last, since they cannot be
/// undone.
fn split(whole: &Operation) -> Vec<Part> {
    let mut shards = Vec::new();
    for charge in whole.charges().iter() {
        let shard = charge.counter.key.shard();
        if !shards.contains(&shard) {
            shards.push(shard);
        }
    }
    let mut parts: Vec<Part> = shards.iter().map(|shard| part_on(*shard, whole)).collect();
    parts.sort_by_key(|part| {
        let charges = part.operation.charges().iter();
        let refunds = charges
            .clone()
            .any(|charge| charge.action == Action::Refund);
        (refunds, charges.map(|charge| charge.class).max())
    });
    parts
}

fn part_on(shard: usize, whole: &Operation) -> Part {
    let mut charges = whole.charges().empty_part();
    let mut indexes: Vec<usize> = Vec::new();
    for (index, charge) in whole.charges().iter().enumerate() {
        if charge.counter.key.shard() == shard {
            // A charge refers only to earlier charges on its own shard, so those are in the part.
            let new_id = |old: ChargeId| {
                ChargeId::at(indexes.partition_point(|earlier| *earlier < old.index()))
            };
            charges.push(charge.renumbered(new_id));
            indexes.push(index);
        }
    }
    let operation = match whole {
        Operation::Check { if_store_fails, .. } => {
            // Every call goes through a capacity limit's shard. Trouble there must not close the
            // routes of tenants whose own shards are well, so such a part always falls back.
            let is_capacity = |charge: &Charge| charge.class == ChargeClass::Capacity;
            let if_store_fails = if charges.iter().all(is_capacity) {
                IfStoreFails::UseFallback
            } else {
                *if_store_fails
            };
            Operation::Check {
                charges,
                if_store_fails,
            }
        }
        Operation::Settlement { claim, .. } => Operation::Settlement {
            charges,
            claim: claim.on_shard(shard),
        },
        Operation::Correction { .. } => Operation::Correction { charges },
    };
    Part {
        operation: Arc::new(operation),
        indexes,
    }
}

impl Part {
    fn copy_readings(&self, own: &Outcome, whole: &mut Outcome) {
        for (index, reading) in self.indexes.iter().zip(&own.readings) {
            whole.readings[*index] = *reading;
        }
        whole.fault = whole.fault.or(own.fault);
        whole.now = whole.now.min(own.now);
    }

    /// Whether it is a renewal that holds no limit's slots, so that its caller need not hear if it
    /// has to wait in the backlog.
    fn only_extends_a_ticket(&self) -> bool {
        let kind = self.operation.claim().map(|claim| claim.kind);
        let mut charges = self.operation.charges().iter();
        matches!(kind, Some(ClaimKind::Renew { .. })) && charges.all(|charge| charge.ceiling == 0)
    }

    /// The part with one more charge, which can never fit. It is refused as it would be on a
    /// single node, and so gives the same readings and starts the same blocks.
    fn bound_to_be_refused(&self) -> Operation {
        let mut charges: Charges = self.operation.charges().clone();
        if let Some(counter) = charges.last().map(|last| last.counter) {
            charges.push(Charge::new(counter, Action::Enforce, 0, 0));
        }
        Operation::Check {
            charges,
            if_store_fails: IfStoreFails::UseFallback,
        }
    }
}

/// An outcome for the parts to fill in.
fn blank_outcome(whole: &Operation) -> Outcome {
    let never = StoreTime::read_by_store(UnixTime::MAX);
    Outcome {
        verdict: Verdict::Admitted,
        now: never,
        readings: vec![Reading::blank(never); whole.charges().len()],
        fault: None,
        is_cached: false,
    }
}

async fn apply_in_turn(
    nodes: &Nodes,
    whole: &Operation,
    deadline: Instant,
) -> Result<Outcome, StoreError> {
    let mut outcome = blank_outcome(whole);
    let mut admitted = AdmittedParts {
        nodes,
        parts: Vec::new(),
    };
    let mut parts = split(whole).into_iter();
    while let Some(part) = parts.next() {
        // A part that can fall back must leave time for later ones that cannot.
        let has_stricter_rest = part.operation.uses_fallback() && !whole.uses_fallback();
        let own_deadline = if has_stricter_rest && parts.len() > 0 {
            deadline - deadline.saturating_duration_since(Instant::now()) / 2
        } else {
            deadline
        };
        let own = match apply_on_one_node(nodes, &part.operation, own_deadline).await {
            Ok(own) => own,
            Err(error) => {
                admitted.give_back(&mut outcome, deadline).await;
                return Err(error);
            }
        };
        part.copy_readings(&own, &mut outcome);
        if let Verdict::Refused { by } = own.verdict {
            let by = ChargeId::at(part.indexes[by.index()]);
            outcome.verdict = Verdict::Refused { by };
            admitted.give_back(&mut outcome, deadline).await;
            break;
        }
        admitted.parts.push((part, own));
    }
    admitted.keep();

    for part in parts {
        let refused = Arc::new(part.bound_to_be_refused());
        let own = apply_on_one_node(nodes, &refused, deadline).await?;
        part.copy_readings(&own, &mut outcome);
    }
    Ok(outcome)
}

/// The parts of a check that have counted so far, each with its outcome. If the caller leaves and
/// this is dropped, they are given back.
struct AdmittedParts<'n> {
    nodes: &'n Nodes,
    parts: Vec<(Part, Outcome)>,
}

impl AdmittedParts<'_> {
    fn keep(mut self) {
        self.parts.clear();
    }

    /// Gives the parts back before the caller is answered, and takes their use out of `whole`.
    async fn give_back(&mut self, whole: &mut Outcome, deadline: Instant) {
        while let Some((part, own)) = self.parts.pop() {
            for (index, charge) in part.indexes.iter().zip(part.operation.charges().iter()) {
                let reading = &mut whole.readings[*index];
                if reading.applied && charge.action.effect() == Effect::Use {
                    reading.used = reading.used.saturating_sub(reading.amount);
                    reading.applied = false;
                }
            }
            if let Some(correction) = self.undo(&part, &own) {
                // If this fails, the correction goes to the backlog.
                let _ = apply_on_one_node(self.nodes, &Arc::new(correction), deadline).await;
            }
        }
    }

    /// Gives back a part that the fallback admitted. For one that Redis did, returns what to send.
    fn undo(&self, part: &Part, own: &Outcome) -> Option<Operation> {
        let correction = part.operation.undo(own, Undo::Everything)?;
        if own.fault.is_none() {
            return Some(correction);
        }
        let view = self.nodes.view();
        let fallback = self.nodes.shared.fallback();
        // Giving back needs no new record, so it cannot find the fallback full.
        let _ = fallback.correct(&correction, view.replicas, || view.now.unix());
        None
    }
}

impl Drop for AdmittedParts<'_> {
    fn drop(&mut self) {
        for (part, own) in &self.parts {
            if let Some(correction) = self.undo(part, own) {
                self.nodes.shared.fallback().backlog.retry(correction);
            }
        }
    }
}

/// A part that fails goes to the backlog by itself.
async fn apply_at_once(
    nodes: &Nodes,
    whole: &Operation,
    deadline: Instant,
) -> Result<Outcome, StoreError> {
    let parts = split(whole);
    let sends = parts
        .iter()
        .map(|part| apply_on_one_node(nodes, &part.operation, deadline));
    let results = join_all(sends).await;

    let mut outcome = blank_outcome(whole);
    let mut verdicts = Vec::new();
    let has_answer = results.iter().any(Result::is_ok);
    for (part, result) in parts.iter().zip(results) {
        if result.is_err() && has_answer && part.only_extends_a_ticket() {
            continue;
        }
        let own = result?;
        part.copy_readings(&own, &mut outcome);
        verdicts.push(own.verdict);
    }
    // The parts can differ, if an earlier attempt reached only some of the shards.
    outcome.verdict = [Verdict::Admitted, Verdict::Repeated]
        .into_iter()
        .find(|verdict| verdicts.contains(verdict))
        .unwrap_or(Verdict::Expired);
    Ok(outcome)
}

/// Puts a correction in the backlog, split so that each piece can go to one node.
pub fn retry_in_parts(nodes: &Nodes, correction: &Operation) {
    for part in split(correction) {
        let gives_back = |charge: &Charge| charge.amount > 0;
        if part.operation.charges().iter().any(gives_back) {
            let part = Arc::unwrap_or_clone(part.operation);
            nodes.shared.fallback().backlog.retry(part);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::counter::{Counter, Meter, Role};
    use crate::store::key::Key;
    use crate::time::HOUR;

    #[test]
    fn quotas_go_last_and_references_follow_their_charges() {
        let on_shard = |shard| Counter {
            key: Key::new(1 << 8, shard),
            meter: Meter::Fixed { length: HOUR },
        };
        let mut charges = Charges::default();
        charges.push(Charge {
            class: ChargeClass::Quota,
            ..Charge::new(on_shard(1), Action::Enforce, 1, 10)
        });
        let trigger = charges.push(Charge::new(on_shard(2), Action::Enforce, 1, 10));
        let block = on_shard(2).companion(Role::Block { length: HOUR });
        charges.push(Charge::new(block, Action::Block { trigger }, 1, 1));

        let parts = split(&Operation::strict_check(charges));
        assert_eq!(parts[0].indexes, [1, 2]);
        assert_eq!(parts[1].indexes, [0]);
        let trigger = ChargeId::at(0);
        let block = parts[0].operation.charges()[1];
        assert_eq!(block.action, Action::Block { trigger });
    }
}
