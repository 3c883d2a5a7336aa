//! Charges that are applied together, and what came of them.

use super::StoreError;
use super::charge::{Charge, Claim, Formula, Key, Meter, Mode};
use crate::time::Micros;

/// Whether a charge fits is judged before any is counted, also where two have the same key. A
/// charge is on the shard of any that it is linked to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    pub charges: Vec<Charge>,
    /// With a claim, only the claim can refuse.
    pub claim: Option<Claim>,
    /// When the amounts that it corrects were counted. With this, nothing can refuse.
    pub since: Option<Micros>,
    /// If the store fails, this replica's share of the limits decides.
    pub falls_back: bool,
    /// While the secret is provisional: what keys are digests of, to make them again under the store's.
    pub inputs: Vec<(Key, Vec<u8>)>,
}

impl Group {
    pub fn of(charges: Vec<Charge>) -> Self {
        Self {
            charges,
            ..Self::default()
        }
    }

    /// The keys of the charges and then those of the claim, with the meter that each serves.
    pub(super) fn keys(&self) -> impl Iterator<Item = (Key, Option<Meter>)> {
        let charged = self
            .charges
            .iter()
            .map(|charge| (charge.key, Some(charge.terms.meter)));
        let claimed = self
            .claim
            .iter()
            .flat_map(|claim| [claim.ledger, claim.lease]);
        charged.chain(claimed.map(|key| (key, None)))
    }

    /// Of the claim, else of the first charge.
    pub(super) fn shard(&self) -> usize {
        let key = self
            .claim
            .map(|claim| claim.ledger)
            .or(self.charges.first().map(|charge| charge.key));
        key.map_or(0, Key::shard)
    }

    /// It puts an earlier call right, and so is good at any time.
    pub(super) fn is_correction(&self) -> bool {
        self.claim.is_some() || self.since.is_some()
    }

    /// Gives back what this group counted when it was admitted, or only its slots.
    pub(super) fn undoing(&self, outcome: &Outcome, only_slots: bool) -> Self {
        let mut charges = self.charges.clone();
        for (Charge { terms, .. }, reading) in charges.iter_mut().zip(&outcome.readings) {
            let was_counted = matches!(terms.mode, Mode::Enforce | Mode::Record)
                || (terms.mode == Mode::Observe && reading.fits);
            if !was_counted
                || self.is_correction()
                || (only_slots && !matches!(terms.meter, Meter::Slots { .. }))
            {
                terms.amount = 0;
            }
            terms.mode = Mode::TakeBack;
            terms.link = if let Formula::Excess(_) = terms.link {
                terms.link
            } else {
                Formula::None
            };
        }
        Self {
            since: Some(outcome.now),
            ..Self::of(charges)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Admitted,
    Refused,
    /// The claim's ticket was finished before.
    Repeated,
    /// The claim's ticket is too old.
    Expired,
}

/// A meter just after its group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub fits: bool,
    pub used: u64,
    /// The ceiling that held, once the link was applied.
    pub ceiling: u64,
    /// Until an amount that did not fit does. Otherwise, until more room appears.
    pub reset: Micros,
    /// Until a bucket is empty.
    pub backlog: Micros,
    /// What a window counted in the period before this one.
    pub previous: u64,
    /// It comes from this replica's share of the count, because the store failed.
    pub local: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub verdict: Verdict,
    /// The store's time.
    pub now: Micros,
    /// One for each charge, in order.
    pub readings: Vec<Reading>,
    /// Why some or all of the readings are local.
    pub fault: Option<StoreError>,
    /// It is a refusal that the store gave a moment ago, and was not asked for again.
    pub is_repeated: bool,
}
