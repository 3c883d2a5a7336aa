//! Applies a group whose keys lie on several shards of a cluster, one part after another. It may
//! refuse too much for a moment, but never admits too much.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;

use super::Inner;
use crate::store::{
    Charge, ChargeClass, Claim, Group, Mode, Outcome, Reading, StoreError, Verdict,
};

/// The charges of one shard, and their places in the whole.
struct Part {
    group: Group,
    places: Vec<usize>,
}

/// The caller's own limits go first, so that a spent caller never troubles the capacity that all
/// share. Quotas go last, and so need no giving back.
fn parts(whole: &Group) -> Vec<Part> {
    let mut parts: Vec<(usize, Part)> = Vec::new();
    for (place, charge) in whole.charges.iter().enumerate() {
        let shard = charge.key.shard();
        if parts.iter().all(|(known, _)| *known != shard) {
            // Each shard keeps its own ledger, so each part of a finish counts once by itself.
            let claim = whole.claim.map(|claim| Claim {
                ledger: claim.ledger.on_shard(shard),
                lease: claim.lease.on_shard(shard),
                ..claim
            });
            let group = Group {
                claim,
                since: whole.since,
                inputs: whole.inputs.clone(),
                ..Group::default()
            };
            parts.push((
                shard,
                Part {
                    group,
                    places: Vec::new(),
                },
            ));
        }
        if let Some((_, part)) = parts.iter_mut().find(|(known, _)| *known == shard) {
            part.group.charges.push(*charge);
            part.places.push(place);
        }
    }
    let mut parts: Vec<Part> = parts.into_iter().map(|(_, part)| part).collect();
    parts.sort_by_key(|part| part.group.charges.iter().map(|charge| charge.class).max());
    parts
}

impl Part {
    fn fill_in(&self, whole: &mut Outcome, own: &Outcome) {
        self.places
            .iter()
            .zip(&own.readings)
            .for_each(|(place, reading)| whole.readings[*place] = *reading);
        whole.fault = whole.fault.or(own.fault);
        // The shards' clocks differ, and a finish finds what was counted at or after this time.
        whole.now = whole.now.min(own.now);
    }

    /// The part with a last charge that cannot fit, to read its meters without counting.
    fn doomed(&self) -> Group {
        let last = self
            .group
            .charges
            .last()
            .map(|last| Charge::new(last.key, last.terms.meter, Mode::Enforce, 0, 0));
        Group {
            charges: self.group.charges.iter().copied().chain(last).collect(),
            falls_back: true,
            ..Group::default()
        }
    }
}

fn blank(whole: &Group) -> Outcome {
    Outcome {
        verdict: Verdict::Admitted,
        now: u64::MAX,
        readings: vec![Reading::default(); whole.charges.len()],
        fault: None,
        is_repeated: false,
    }
}

impl Inner {
    pub(super) async fn check_in_parts(
        self: &Arc<Self>,
        whole: &Group,
        deadline: Instant,
    ) -> Result<Outcome, StoreError> {
        let (mut outcome, mut charged) = (blank(whole), Vec::<(Part, Outcome)>::new());
        for mut part in parts(whole) {
            // One shard's trouble must not close every route, so capacity always falls back.
            part.group.falls_back = whole.falls_back
                || part
                    .group
                    .charges
                    .iter()
                    .all(|charge| charge.class == ChargeClass::Capacity);
            let group = Arc::new(if outcome.verdict == Verdict::Admitted {
                part.group.clone()
            } else {
                part.doomed()
            });
            let own = self.apply_on_one_node(&group, deadline).await;
            if !own
                .as_ref()
                .is_ok_and(|own| own.verdict == Verdict::Admitted)
            {
                outcome.verdict = Verdict::Refused;
                for (part, earlier) in charged.drain(..) {
                    self.give_back(&part.group, &earlier, deadline).await;
                    for (place, charge) in part
                        .places
                        .iter()
                        .zip(&part.group.charges)
                        .filter(|(_, charge)| charge.terms.mode == Mode::Enforce)
                    {
                        outcome.readings[*place].used = outcome.readings[*place]
                            .used
                            .saturating_sub(charge.terms.amount);
                    }
                }
            }
            let own = own?;
            part.fill_in(&mut outcome, &own);
            charged.extend((own.verdict == Verdict::Admitted).then_some((part, own)));
        }
        Ok(outcome)
    }

    async fn give_back(self: &Arc<Self>, group: &Group, outcome: &Outcome, deadline: Instant) {
        let undoing = group.undoing(outcome, false);
        if outcome.fault.is_some() {
            let replicas = self.known.lock().replicas;
            let _ = self.correct_locally(&undoing, replicas);
        } else {
            // If this fails it is kept for later.
            let _ = self.apply_on_one_node(&Arc::new(undoing), deadline).await;
        }
    }

    /// A part that fails is kept for later by itself.
    pub(super) async fn finish_in_parts(
        self: &Arc<Self>,
        whole: &Group,
        deadline: Instant,
    ) -> Result<Outcome, StoreError> {
        let (mut outcome, parts) = (blank(whole), parts(whole));
        let answers = join_all(parts.iter().map(async |part| {
            self.apply_on_one_node(&Arc::new(part.group.clone()), deadline)
                .await
        }))
        .await;
        let answers = answers.into_iter().collect::<Result<Vec<_>, _>>()?;
        parts
            .iter()
            .zip(&answers)
            .for_each(|(part, own)| part.fill_in(&mut outcome, own));
        let best = [Verdict::Admitted, Verdict::Repeated]
            .into_iter()
            .find(|verdict| answers.iter().any(|own| own.verdict == *verdict));
        Ok(Outcome {
            verdict: best.unwrap_or(Verdict::Expired),
            ..outcome
        })
    }
}
