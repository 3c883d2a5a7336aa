//! What makes a settlement count once.
//!
//! Issuing a ticket writes nothing. Finishing it sets its bit in a *ledger*, a record that 96
//! tickets share. Renewing it writes the time into a *lease*, a record of its own. A ticket's life
//! runs from its issue or its last renewal. The first row that fits decides:
//!
//! | The claim | Its age | Its bit | Verdict | Effect |
//! |---|---|---|---|---|
//! | A renewal | `within` or more | | `Expired` | None |
//! | A finish without excess | `life` or more | | `Expired` | None |
//! | A finish with excess | `life + late_window` or more | | `Expired` | None |
//! | Any | | Set | `Repeated` | None |
//! | A renewal | | Clear | `Admitted` | The lease gets the time, and the charges apply |
//! | A finish with excess | `life` or more | Clear | `Admitted` | The bit is set, and only charges that add apply |
//! | A finish | | Clear | `Admitted` | The bit is set, and the charges apply |
//!
//! A ledger or a lease is kept until no finish of its tickets could be anything but `Expired`.

use super::key::Key;
use crate::time::{Micros, StoreTime};

pub const TICKETS_PER_LEDGER: u64 = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub kind: ClaimKind,
    pub ledger: Key,
    /// The ticket's place in the ledger.
    pub bit: u8,
    pub lease: Key,
    pub issued: StoreTime,
    pub life: Micros,
    /// How long after that life a finish with excess is still taken.
    pub late_window: Micros,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimKind {
    Finish {
        /// Whether it reports more than was estimated. Being slow must not make that free.
        has_excess: bool,
    },
    /// Keeps the ticket open, if no more than `within` has passed.
    Renew { within: Micros },
}

impl Claim {
    /// The age from which the claim is `Expired`.
    pub(super) fn max_age(&self) -> Micros {
        match self.kind {
            ClaimKind::Finish { has_excess: true } => self.keep_for(),
            ClaimKind::Finish { has_excess: false } => self.life,
            ClaimKind::Renew { within } => within,
        }
    }

    /// How long the record that the claim writes is needed.
    pub(super) fn keep_for(&self) -> Micros {
        self.life.saturating_add(self.late_window)
    }

    /// The same claim against the ledger and the lease of another shard.
    pub(super) fn on_shard(self, shard: usize) -> Self {
        Self {
            ledger: self.ledger.on_shard(shard),
            lease: self.lease.on_shard(shard),
            ..self
        }
    }
}
