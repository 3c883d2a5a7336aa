//! What a store is asked to do to one record. Nothing here knows about policies.

use serde::{Deserialize, Serialize};

use crate::time::Micros;

/// The largest amount or ceiling. It has the 15 digits that a `RateLimit` header allows, and a
/// few of them still add up exactly in Lua's doubles.
pub const MAX_AMOUNT: u64 = 999_999_999_999_999;

/// The most charges in a group. Lua can unpack only so many values at once.
pub const MAX_CHARGES: usize = 512;

/// Keys fall into this many sets, each of which a cluster keeps on one node. Every set in a batch
/// costs a script call, so there are no more than it takes to fill a large cluster evenly.
pub const SHARDS: usize = 64;

/// The name of a record: its shard and 90 bits of a keyed digest, which show nothing of the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key(pub [u8; 12]);

impl Key {
    pub fn from_digest(digest: u128) -> Self {
        let [bytes @ .., _, _, _, _] = digest.to_le_bytes();
        Self(bytes)
    }

    pub fn shard(self) -> usize {
        usize::from(self.0[0]) % SHARDS
    }

    pub fn on_shard(mut self, shard: usize) -> Self {
        self.0[0] = (usize::from(self.0[0]) / SHARDS * SHARDS + shard % SHARDS) as u8;
        self
    }

    /// The key of a record that accompanies this one, such as its block.
    pub fn companion(mut self, role: u8) -> Self {
        self.0[11] ^= role;
        self
    }

    /// As `companion`, where there is one for each of many numbers above 0.
    pub fn variant(mut self, number: u64) -> Self {
        self.0[3..]
            .iter_mut()
            .zip(number.to_le_bytes())
            .for_each(|(byte, other)| *byte ^= other);
        self
    }
}

/// How a count changes with time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Meter {
    /// A level that drains by `count` every `period`.
    Bucket { count: u64, period: Micros },
    /// Starts again at each multiple of `length` since the epoch.
    Fixed { length: Micros },
    /// As `Fixed`, plus the part of the last window that a sliding one would still cover.
    Weighted { length: Micros },
    /// Starts again at each bound. Three periods are given, and the store's time picks one.
    Calendar { bounds: [Micros; 4] },
    /// Each amount leaves `length` after it came, or at most a sixtieth of that later.
    Sliding { length: Micros },
    /// As `Sliding`, but on the dot while there are few holders, and renewable.
    Slots { hold: Micros },
    /// A plain value that lapses `length` after it was last written.
    Mark { length: Micros },
}

/// What a charge does to its meter, and whether it can refuse its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    /// Refuses the group unless it fits. Counted if the group is admitted.
    Enforce = 1,
    /// Counted if the group is admitted and it fits.
    Observe = 2,
    /// Counted if the group is admitted, past the ceiling if need be.
    Record = 3,
    /// Counted if it fits, admitted or not.
    Sample = 4,
    /// Counted if the charge before it fits, admitted or not.
    Follow = 5,
    /// Refuses the group unless it fits. Counted if it fits and the charge before it does not.
    Trip = 6,
    /// Returns the amount, newest use first.
    Refund = 7,
    /// Returns the amount to the time at which the ticket took it.
    TakeBack = 8,
    /// Adds the amount at the time at which the ticket was issued.
    TopUp = 9,
    /// Moves the amount from the time at which the ticket took it to now.
    Renew = 10,
    /// Forgets the count, then counts the amount.
    Replace = 11,
}

/// How a charge depends on the one before it in its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Formula {
    None,
    /// The ceiling is this much for each unit of the other's count, if that is more.
    Earned(u64),
    /// The ceiling is divided by the other's count, and at least halved to leave room for a newcomer.
    Split,
    /// The amount is multiplied by the other's count, and this many such amounts always fit.
    Times(u64),
    /// The ceiling is this one instead if the other does not fit.
    Otherwise(u64),
    /// The amount is cut to the part of the other's change that lies above this mark.
    Excess(u64),
}

/// A charge but for its key. The calls of a batch share few of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Terms {
    pub meter: Meter,
    /// An amount of 0 fits while at least 1 is left.
    pub amount: u64,
    pub ceiling: u64,
    pub mode: Mode,
    pub link: Formula,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Charge {
    pub key: Key,
    pub terms: Terms,
    pub class: ChargeClass,
    /// Finishes, reports or earnings can make room at any moment, so a refusal says nothing of the
    /// next call.
    pub is_volatile: bool,
}

/// What a charge protects, in the order in which a cluster applies them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ChargeClass {
    Plain,
    /// The service itself.
    Capacity,
    /// Something paid for: it is the last to be forgotten, and is made up for after an outage.
    Quota,
}

impl Charge {
    pub fn new(key: Key, meter: Meter, mode: Mode, amount: u64, ceiling: u64) -> Self {
        let (amount, ceiling) = (amount.min(MAX_AMOUNT), ceiling.min(MAX_AMOUNT));
        Self {
            key,
            terms: Terms {
                meter,
                amount,
                ceiling,
                mode,
                link: Formula::None,
            },
            class: ChargeClass::Plain,
            is_volatile: matches!(meter, Meter::Slots { .. }),
        }
    }

    pub fn linked(mut self, link: Formula) -> Self {
        self.terms.link = link;
        self
    }
}

/// Tickets whose finishes share a ledger record, one bit each.
pub const TICKETS_PER_LEDGER: u64 = 96;

/// Makes a group depend on a ticket that is neither finished nor expired.
///
/// Issuing a ticket writes nothing. Finishing it sets its bit in a ledger, which is kept until
/// the ticket would have expired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub ledger: Key,
    pub bit: u8,
    /// Holds the time of the last renewal, if there was one.
    pub lease: Key,
    pub issued: Micros,
    /// How long the ticket lives after its issue or last renewal.
    pub life: Micros,
    /// Renew the ticket instead of finishing it, if no more than this has passed.
    pub renew_within: Option<Micros>,
}
