//! Applies a group whose keys lie on several shards of a cluster, one part after another. It may
//! refuse too much for a moment, but never admits too much.

use std::sync::Arc;
use std::time::Instant;

use super::Inner;
use crate::store::{Charge, Group, Mode, Outcome, Reading, Stake, StoreError, Verdict};

/// The charges of one shard, and their places in the whole.
struct Part {
    group: Group,
    places: Vec<usize>,
}

/// A claim goes first, since it decides. Then come the caller's own limits, so that a spent caller
/// never troubles the capacity that all share, and last the quotas, which need no giving back.
fn parts(whole: &Group) -> Vec<Part> {
    let mut parts: Vec<(usize, Part)> = Vec::new();
    if let Some(claim) = whole.claim {
        parts.push((
            claim.ledger.shard(),
            Part { group: Group { claim: Some(claim), ..Group::default() }, places: Vec::new() },
        ));
    }
    for (place, charge) in whole.charges.iter().enumerate() {
        let shard = charge.key.shard();
        if parts.iter().all(|(known, _)| *known != shard) {
            parts.push((shard, Part { group: Group::default(), places: Vec::new() }));
        }
        if let Some((_, part)) = parts.iter_mut().find(|(known, _)| *known == shard) {
            part.group.charges.push(*charge);
            part.places.push(place);
        }
    }
    let mut parts: Vec<Part> = parts.into_iter().map(|(_, part)| part).collect();
    parts.sort_by_key(|part| {
        (part.group.claim.is_none(), part.group.charges.iter().map(|charge| charge.stake).max())
    });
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
        since: None,
        fault: None,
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
                || part.group.charges.iter().all(|charge| charge.stake == Stake::Capacity);
            let group = Arc::new(if outcome.verdict == Verdict::Admitted {
                part.group.clone()
            } else {
                part.doomed()
            });
            let own = self.apply_on_one_node(group, deadline).await;
            if !own.as_ref().is_ok_and(|own| own.verdict == Verdict::Admitted) {
                outcome.verdict = Verdict::Refused;
                for (part, earlier) in charged.drain(..) {
                    self.give_back(&part.group, &earlier, deadline).await;
                    for (place, charge) in part
                        .places
                        .iter()
                        .zip(&part.group.charges)
                        .filter(|(_, charge)| charge.terms.mode == Mode::Enforce)
                    {
                        outcome.readings[*place].used =
                            outcome.readings[*place].used.saturating_sub(charge.terms.amount);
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
            let _ = self.apply_on_one_node(Arc::new(undoing), deadline).await;
        }
    }

    /// Runs to its end even if the caller stops waiting, since the claim can be made only once.
    pub(super) async fn finish_in_parts(
        self: Arc<Self>,
        whole: Arc<Group>,
    ) -> Result<Outcome, StoreError> {
        let (mut outcome, deadline) =
            (blank(&whole), Instant::now() + std::time::Duration::from_secs(60));
        for mut part in parts(&whole) {
            if part.group.claim.is_some() {
                let claimed = self
                    .ask(Arc::new(part.group.clone()), deadline)
                    .await
                    .map_err(|(error, _)| error);
                let claimed = claimed
                    .inspect_err(|_| self.shared.config.stand_in.retry(Group::clone(&whole)))?;
                (outcome.verdict, outcome.since) = (claimed.verdict, claimed.since);
                part.fill_in(&mut outcome, &claimed);
                continue;
            }
            part.group.since = outcome.since;
            let group = if outcome.verdict == Verdict::Admitted {
                part.group.clone()
            } else {
                part.group.inert()
            };
            if let Ok(own) = self.apply_on_one_node(Arc::new(group), deadline).await {
                part.fill_in(&mut outcome, &own);
            }
        }
        Ok(outcome)
    }
}
