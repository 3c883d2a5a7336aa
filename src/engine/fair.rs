//! Fair shares: how a `fair` limit keeps room for modest callers while heavy ones use the rest.
//!
//! The *sharers* are the callers of the last 10 s. Each has a counter of its own beside the
//! limit's, which shows whether it is within an equal share.
//!
//! **Slots** are simple. A caller within its share may fill the limit, and any other 92% of it.
//!
//! **A rate** is harder, because a call can turn out far larger than its estimate, and because a
//! large call needs much room at once. The limit's own bucket admits nothing past its ceiling, as
//! for any rate. A second bucket, the *total*, holds back heavy callers before that:
//!
//! | The caller has lately | Tier | May fill the total up to |
//! |---|---|---|
//! | Asked for well under its share | Light | No bound: only the limit's own bucket decides |
//! | Been given no more than its share | Within its share | The ceiling, less the room that is kept |
//! | Been given more | Past its share | A tenth less again, so that it cannot crowd out the tier above |
//!
//! A bucket that is never empty passes its whole rate, so keeping room costs heavy callers only
//! burst. What a heavy caller settles above its estimate goes into the total alone. It is paid off
//! by heavy callers, and light ones never wait for it.
//!
//! So each caller has two buckets of its own: what it has asked for, and what it has been given.
//! They drain at the limit's rate, and each amount in them is multiplied by the number of sharers.
//! That comes to the same as draining at one share of the rate.

use super::status::AppliedLimit;
use crate::policy::{Share, Unit};
use crate::store::{
    Action, Charge, ChargeId, Charges, Counter, FairTiers, Formula, MAX_AMOUNT, Meter, Outcome,
    Role,
};
use crate::time::{DAY, Micros, SECOND};

/// A caller is a sharer for this long after a call.
const SHARING: Micros = 10 * SECOND;
/// A burst of this many calls is within any share, since calls come at random.
const FAIR_BURST: u64 = 32;

const KEPT_OF_SLOTS: Share = Share(800);
const TENTH: Share = Share(1_000);
const FIFTH: Share = Share(2_000);
const HALF: Share = Share(5_000);

fn sharers(limit: Counter) -> Counter {
    limit.companion(Role::Sharers { length: SHARING })
}

/// Counts the caller among the sharers, unless it already is. Returns the charge of that count.
fn join_sharers(limit: Counter, own: Counter, charges: &mut Charges) -> ChargeId {
    let seen = own.companion(Role::Seen { length: SHARING });
    let is_new = charges.push(Charge::new(seen, Action::Sample, 1, 1));
    let follow = Action::Follow(is_new);
    charges.push(Charge::new(sharers(limit), follow, 1, MAX_AMOUNT))
}

/// Adds the charges that take the caller's own slots, and returns the formula for the limit's.
pub fn lower_slots(
    applied: &AppliedLimit,
    own: Counter,
    ceiling: u64,
    charges: &mut Charges,
) -> Formula {
    let among = join_sharers(applied.counter, own, charges);
    let take_own = Charge::new(own, Action::Add, applied.amount, ceiling);
    let within_share = charges.push(take_own.with_formula(Formula::Split { among }));
    Formula::Otherwise {
        unless: within_share,
        lower: (ceiling - KEPT_OF_SLOTS.of(ceiling)).max(applied.amount),
    }
}

/// The figures of a fair rate for one call.
struct RateShares {
    given: Counter,
    asked: Counter,
    /// The room in the total that only light callers may use.
    kept: u64,
    /// The least that each of the caller's buckets holds, in multiplied amounts.
    own_ceiling: u64,
    /// How much of this call's size each holds, however many sharers there are.
    own_room: u64,
}

impl RateShares {
    fn new(applied: &AppliedLimit, own: Counter, amount: u64, ceiling: u64) -> Self {
        // Amounts such as tokens vary a hundredfold from call to call, so they need more room.
        let (kept, own_ceiling) = match applied.limit.unit {
            Unit::Attribute(_) => (HALF.of(ceiling), ceiling),
            Unit::Cost | Unit::Requests => (TENTH.of(ceiling), FIFTH.of(ceiling)),
        };
        let one_call = amount.max(1);
        let burst = one_call.saturating_mul(FAIR_BURST).min(ceiling);
        Self {
            given: own,
            asked: own.companion(Role::Asked),
            kept,
            own_ceiling,
            own_room: burst.max(one_call),
        }
    }

    /// A charge on one of the caller's buckets, which fits while that is within one share.
    fn one_share(&self, bucket: Counter, action: Action, amount: u64, by: ChargeId) -> Charge {
        let room = self.own_room;
        let charge = Charge::new(bucket, action, amount, self.own_ceiling);
        charge.with_formula(Formula::Weighted { by, room })
    }

    /// A charge that fits while the caller is light: what it has asked for fills under half a bucket.
    fn light(&self, amount: u64, by: ChargeId) -> Charge {
        let room = (self.own_room / 2).max(amount).max(1);
        let charge = Charge::new(self.asked, Action::Read, amount, self.own_ceiling / 2);
        charge.with_formula(Formula::Weighted { by, room })
    }
}

/// Where the charges of a fair rate are in their operation.
#[derive(Clone, Copy, Debug)]
pub struct RateCharges {
    pub total: ChargeId,
    asked: ChargeId,
    tiers: FairTiers,
    ceiling: u64,
}

/// Adds the charges that hold back a heavy caller. The limit's own charge is a plain one.
pub fn lower_rate(
    applied: &AppliedLimit,
    own: Counter,
    ceiling: u64,
    charges: &mut Charges,
) -> RateCharges {
    let amount = applied.amount;
    let shares = RateShares::new(applied, own, amount, ceiling);
    let is_large = amount > TENTH.of(ceiling).max(1);

    let sharers = join_sharers(applied.counter, own, charges);
    let light = charges.push(shares.light(amount, sharers));
    // Refused calls count here too, so that a caller who loops stands out at once. A large call
    // may need a second try however modest its caller is, so its refusal is free.
    let on_asking = if is_large {
        Action::AddIfFits
    } else {
        Action::Sample
    };
    let asked = charges.push(shares.one_share(shares.asked, on_asking, amount, sharers));
    let give = shares.one_share(shares.given, Action::AddIfFits, amount, sharers);
    let within_share = charges.push(give);

    // A light caller's large call makes the others keep that much room for it from now on.
    let length = largest_call_memory(applied.counter.meter, ceiling);
    let largest = applied.counter.companion(Role::Largest { length });
    let largest = charges.push(if is_large {
        Charge::new(largest, Action::Follow(light), amount, amount).with_max_debt(Some(0))
    } else {
        Charge::read(largest)
    });

    let tiers = FairTiers {
        light,
        kept: shares.kept,
        largest,
        within_share,
        gap: TENTH.of(ceiling),
    };
    let total = applied.counter.companion(Role::Total);
    let total = Charge::new(total, Action::Enforce, amount, ceiling);
    RateCharges {
        total: charges.push(total.with_formula(Formula::Tiered(tiers))),
        asked,
        tiers,
        ceiling,
    }
}

/// Twice the time in which the bucket drains whole. A caller within half of the rate has made its
/// next large call by then.
fn largest_call_memory(meter: Meter, ceiling: u64) -> Micros {
    let drain_time = meter.time_to_drain(ceiling).unwrap_or(0);
    drain_time.saturating_mul(2).clamp(SHARING, DAY)
}

impl RateCharges {
    /// How long until the total has room for the refused call. The caller is taken to be past its
    /// share by then, unless it would still be light.
    pub fn wait(&self, applied: &AppliedLimit, outcome: &Outcome) -> Micros {
        let light = outcome.reading(self.tiers.light);
        let asked = outcome.reading(self.asked);
        if light.fits && asked.used + light.amount.max(1) <= light.ceiling {
            return 0;
        }
        let largest = outcome.reading(self.tiers.largest).used;
        let ceiling = self
            .tiers
            .ceiling_past_share(self.ceiling, applied.amount, largest);
        let level = ceiling.saturating_sub(applied.amount.max(1));
        let total = outcome.reading(self.total);
        total.time_until_drained_to(applied.counter.meter, level)
    }
}

/// Changes the caller's own buckets as a finish, a charge or a refund changes the limit. Returns a
/// charge that fits if the caller was light before that.
pub fn amend_own_buckets(
    applied: &AppliedLimit,
    own: Counter,
    estimate: u64,
    action: Action,
    charges: &mut Charges,
) -> ChargeId {
    let shares = RateShares::new(applied, own, estimate, applied.allowance.ceiling());
    let sharers = charges.push(Charge::read(sharers(applied.counter)));
    // The estimate is in the bucket already, so this look adds nothing to it.
    let light = charges.push(shares.light(0, sharers));
    // Using the slack is no offence, so it is not held against a caller for long.
    let max_debt = Some(applied.allowance.count.max(applied.allowance.ceiling()));
    for bucket in [shares.asked, shares.given] {
        let charge = shares.one_share(bucket, action, applied.amount, sharers);
        charges.push(charge.with_max_debt(max_debt));
    }
    light
}
