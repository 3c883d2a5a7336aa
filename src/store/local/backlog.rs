//! What Redis has missed, kept until it can be told.
//!
//! There are two kinds. A *debt* is use that the fallback admitted, summed for each counter. A
//! *retry* is a whole settlement or correction that did not arrive.
//!
//! Not all use is made up for. Slots and marks never become debts, a debt that is not a quota's is
//! dropped after [`HICCUP`], and a full backlog takes nothing more.

use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::unconfirmed::Unconfirmed;
use crate::secret::Secret;
use crate::store::charge::{Action, Charge, ChargeClass, Charges, Effect, Formula};
use crate::store::claim::{Claim, ClaimKind, TICKETS_PER_LEDGER};
use crate::store::counter::{Counter, Meter, Role};
use crate::store::format::MAX_AMOUNT;
use crate::store::key::{Key, SHARDS};
use crate::store::operation::Operation;
use crate::store::outcome::Outcome;
use crate::time::{EstimatedTime, HOUR, Micros, SECOND, StoreTime};

/// Use other than of a quota is made up for only after an outage this short. After a longer one it
/// would arrive as one lump, long after it had ceased to matter.
pub const HICCUP: Micros = 2 * SECOND;

/// How long a quota's debt is sent again for, once its shard is back.
const QUOTA_DEBT_LIFE: Micros = HOUR;

pub struct Backlog {
    shards: Vec<Mutex<ShardBacklog>>,
    /// The debts and retries of all shards.
    size: AtomicUsize,
    max_size: usize,
}

struct ShardBacklog {
    debts: HashMap<Counter, Debt>,
    retries: Vec<Operation>,
    unconfirmed: Unconfirmed,
}

struct Debt {
    /// It is negative if more was returned than used.
    amount: i128,
    /// When the first and the last part of it were recorded.
    first: StoreTime,
    last: StoreTime,
    /// A time in the period that it belongs to. For a finish, that can be an earlier period.
    counted_at: StoreTime,
    class: ChargeClass,
    /// Whether finishes may come to return a part of it.
    has_estimates: bool,
    /// The count above which use is overage too.
    overage_mark: Option<u64>,
    /// The highest that the count may be brought to, if a charge has bounded it.
    max_level: Option<u64>,
    /// What the key is a digest of, if that was made under a provisional secret.
    digest_input: Option<Vec<u8>>,
}

impl Backlog {
    pub fn new(max_size: usize) -> Self {
        let new_shard = |_| {
            Mutex::new(ShardBacklog {
                debts: HashMap::default(),
                retries: Vec::new(),
                unconfirmed: Unconfirmed::new(max_size.div_ceil(SHARDS)),
            })
        };
        Self {
            shards: (0..SHARDS).map(new_shard).collect(),
            size: AtomicUsize::new(0),
            max_size,
        }
    }

    pub fn has_debt(&self, counter: Counter) -> bool {
        if self.size.load(Ordering::Relaxed) == 0 {
            return false;
        }
        let shard = self.shards[counter.key.shard()].lock();
        shard.debts.contains_key(&counter)
    }

    /// Notes an operation that the fallback admitted, and that Redis is known not to have applied.
    pub fn record_debt(&self, operation: &Operation, in_fallback: &Outcome) {
        let charges = operation.charges();
        let now = in_fallback.now;
        for (charge, reading) in charges.iter().zip(&in_fallback.readings) {
            let counter = charge.counter;
            let shard = &mut *self.shards[counter.key.shard()].lock();
            // Only Redis knows how much of the use was overage, so it works that out itself.
            if let Formula::Overage { of, mark } = charge.formula {
                if let Some(debt) = shard.debts.get_mut(&charges[of.index()].counter) {
                    debt.overage_mark = Some(mark);
                }
                continue;
            }
            let is_return = match charge.action.effect() {
                Effect::Use | Effect::Increase => false,
                Effect::Decrease => true,
                Effect::Note | Effect::None => continue,
            };
            if !reading.applied || !is_owed(counter.meter) || (is_return && has_left(charge, now)) {
                continue;
            }
            if !shard.debts.contains_key(&counter) && !self.take_room(charge.class) {
                continue;
            }

            let debt = shard.debts.entry(counter).or_insert_with(|| Debt {
                amount: 0,
                first: now,
                last: now,
                counted_at: now,
                class: charge.class,
                has_estimates: false,
                overage_mark: None,
                max_level: None,
                digest_input: charges.provisional_input(counter.key).map(Vec::from),
            });
            if debt.class != ChargeClass::Quota && now > debt.first + HICCUP {
                debt.write_off(counter.key, &mut shard.unconfirmed);
                debt.amount = 0;
                debt.first = now;
            }
            let taken_at = charge.action.time();
            if !is_return {
                debt.amount += i128::from(reading.amount);
            } else if !taken_at.is_some_and(|at| shard.unconfirmed.contains(counter.key, at)) {
                debt.amount -= i128::from(reading.amount);
            }
            debt.last = now;
            debt.has_estimates |= charge.is_volatile;
            debt.counted_at = match (counter.meter, taken_at) {
                (Meter::Calendar { .. }, Some(at)) => at,
                _ => now,
            };
            if let Some(max_debt) = charge.max_debt {
                debt.max_level = Some(reading.ceiling + max_debt);
            }
        }
    }

    /// Notes a check that the fallback admitted, and whose fate in Redis nobody will ever know.
    pub fn record_unconfirmed(&self, check: &Operation, in_fallback: &Outcome) {
        for charge in check.charges().iter() {
            let counter = charge.counter;
            let is_use = charge.action.effect() == Effect::Use && is_owed(counter.meter);
            // Only a volatile count has finishes.
            if is_use && charge.is_volatile {
                let mut shard = self.shards[counter.key.shard()].lock();
                shard
                    .unconfirmed
                    .add(counter.key, in_fallback.now, in_fallback.now);
            }
        }
    }

    /// Keeps a settlement or a correction, whose keys are all on one node, for the next delivery.
    pub fn retry(&self, operation: Operation) {
        if self.take_room(ChargeClass::Quota) {
            let mut shard = self.shards[operation.shard()].lock();
            shard.retries.push(operation);
        }
    }

    /// Half of the room is kept for quotas and retries.
    fn take_room(&self, class: ChargeClass) -> bool {
        let max_size = match class {
            ChargeClass::Quota => self.max_size,
            ChargeClass::Plain | ChargeClass::Capacity => self.max_size / 2,
        };
        let grow = |size| (size < max_size).then_some(size + 1);
        let relaxed = Ordering::Relaxed;
        self.size.fetch_update(relaxed, relaxed, grow).is_ok()
    }

    /// Empties a shard's backlog into the operations that make up for it. Each debt becomes a
    /// settlement with a claim of its own, so it can be sent until Redis confirms it and still
    /// counts once.
    pub fn take(&self, shard: usize, secret: Secret, now: EstimatedTime) -> Vec<Operation> {
        let mut backlog = self.shards[shard].lock();
        backlog.unconfirmed.forget_old(now);
        let debts = std::mem::take(&mut backlog.debts);
        let retries = std::mem::take(&mut backlog.retries);

        self.size
            .fetch_sub(debts.len() + retries.len(), Ordering::Relaxed);
        let mut operations = retries;
        let ledgers = Key::new(fastrand::u128(..), shard);
        for (number, (counter, debt)) in (0..).zip(debts) {
            let age = now.unix().since(debt.last.unix());
            let life_left = match debt.class {
                ChargeClass::Quota => QUOTA_DEBT_LIFE,
                ChargeClass::Plain | ChargeClass::Capacity if age <= HICCUP => HICCUP,
                ChargeClass::Plain | ChargeClass::Capacity => {
                    debt.write_off(counter.key, &mut backlog.unconfirmed);
                    continue;
                }
            };
            let ledger = ledgers.numbered(1 + number / TICKETS_PER_LEDGER);
            let claim = Claim {
                kind: ClaimKind::Finish { has_excess: false },
                late_window: 0,
                ledger,
                bit: (number % TICKETS_PER_LEDGER) as u8,
                lease: ledger.tagged(1),
                issued: debt.last,
                life: age + life_left,
            };
            let charges = debt.charges(counter, secret);
            operations.push(Operation::Settlement { charges, claim });
        }
        operations
    }
}

/// Slots are freed in the fallback that holds them, and marks are not amounts.
fn is_owed(meter: Meter) -> bool {
    match meter {
        Meter::Slots { .. } | Meter::Mark { .. } => false,
        Meter::Bucket { .. }
        | Meter::Fixed { .. }
        | Meter::Weighted { .. }
        | Meter::Calendar { .. }
        | Meter::Sliding { .. } => true,
    }
}

/// Whether the use that a charge takes back is in a window that has passed.
fn has_left(charge: &Charge, now: StoreTime) -> bool {
    let Some(at) = charge.action.time() else {
        return false;
    };
    let window_of = |time: StoreTime, length: Micros| time.unix().as_micros() / length.max(1);
    match charge.counter.meter {
        Meter::Sliding { length } => at + length <= now,
        Meter::Fixed { length } | Meter::Weighted { length } => {
            window_of(at, length) < window_of(now, length)
        }
        Meter::Bucket { .. }
        | Meter::Calendar { .. }
        | Meter::Slots { .. }
        | Meter::Mark { .. } => false,
    }
}

impl Debt {
    /// For a debt that is dropped: its finishes must not return what Redis never got.
    fn write_off(&self, key: Key, unconfirmed: &mut Unconfirmed) {
        if self.has_estimates {
            unconfirmed.add(key, self.first, self.last);
        }
    }

    fn charges(&self, mut counter: Counter, secret: Secret) -> Charges {
        if let Some(input) = &self.digest_input {
            counter.key = Key::new(secret.digest_of(input), counter.key.shard());
        }
        let at = self.counted_at;
        let action = match counter.meter {
            _ if self.amount >= 0 => Action::Backfill { at },
            // A log finds an amount by the instant at which Redis counted it, which is not known.
            Meter::Sliding { .. } => Action::Refund,
            _ => Action::TakeBack { at },
        };
        let amount = self.amount.unsigned_abs().min(MAX_AMOUNT.into()) as u64;
        let mut charges = Charges::default();
        let charge = Charge::new(counter, action, amount, 0).with_max_debt(self.max_level);
        let of = charges.push(charge);
        if let Some(mark) = self.overage_mark {
            let overage = Charge::new(counter.companion(Role::Overage), action, amount, 0);
            charges.push(overage.with_formula(Formula::Overage { of, mark }));
        }
        charges
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::memory::Counters;
    use crate::time::{DAY, MINUTE, UnixTime};

    const NOON: UnixTime = UnixTime::from_micros(1_000 * DAY + 12 * HOUR);

    /// A Redis that misses operations, and a fallback that takes them.
    struct Outage {
        redis: Counters,
        fallback: Counters,
        backlog: Backlog,
    }

    impl Outage {
        fn new() -> Self {
            Self {
                redis: Counters::new(100),
                fallback: Counters::new(100),
                backlog: Backlog::new(100),
            }
        }

        fn miss(&self, charge: Charge, now: UnixTime) {
            let operation = Operation::strict_check(Charges::from_iter([charge]));
            let outcome = self.fallback.apply(&operation, 1, || now).unwrap();
            self.backlog.record_debt(&operation, &outcome);
        }

        /// Delivers the backlog, applies the charge in Redis, and gives this period's count and the last.
        fn reach(&self, charge: Charge, now: UnixTime) -> (u64, u64) {
            let secret = Secret::random().unwrap();
            for missed in self.backlog.take(0, secret, EstimatedTime::new(now)) {
                self.redis.apply(&missed, 1, || now).unwrap();
            }
            let operation = Operation::strict_check(Charges::from_iter([charge]));
            let reading = self.redis.apply(&operation, 1, || now).unwrap().readings[0];
            (reading.used, reading.previous)
        }
    }

    fn charge(meter: Meter, class: ChargeClass, action: Action, amount: u64) -> Charge {
        let key = Key::new(1 << 8, 0);
        Charge {
            class,
            is_volatile: true,
            ..Charge::new(Counter { key, meter }, action, amount, 0)
        }
    }

    #[test]
    fn an_estimate_that_was_dropped_returns_nobody_elses_use() {
        let at = StoreTime::read_by_store(NOON);
        let meter = Meter::Fixed { length: DAY };
        let charge = |action, amount| charge(meter, ChargeClass::Plain, action, amount);
        let outage = Outage::new();
        outage.reach(charge(Action::Add, 50_000), NOON);
        outage.miss(charge(Action::Add, 40_000), NOON);
        outage.reach(charge(Action::Read, 0), NOON + MINUTE);

        outage.miss(charge(Action::TakeBack { at }, 39_900), NOON + MINUTE);
        let (used, _) = outage.reach(charge(Action::Read, 0), NOON + MINUTE);
        assert_eq!(used, 50_000);

        // A later call's estimate does reach Redis, so its return must too.
        let later = NOON + 2 * MINUTE;
        let at = StoreTime::read_by_store(later);
        outage.miss(charge(Action::Add, 30_000), later);
        outage.miss(charge(Action::TakeBack { at }, 29_900), later);
        let (used, _) = outage.reach(charge(Action::Read, 0), later);
        assert_eq!(used, 50_100);
    }

    #[test]
    fn a_finish_after_midnight_corrects_the_day_of_its_check() {
        let days_around = |now: UnixTime| Meter::Calendar {
            bounds: [0, 1, 2, 3].map(|days| now - 36 * HOUR + days * DAY),
        };
        let at = StoreTime::read_by_store(NOON);
        let today = |action, amount| charge(days_around(NOON), ChargeClass::Quota, action, amount);
        let later = NOON + DAY;
        let tomorrow =
            |action, amount| charge(days_around(later), ChargeClass::Quota, action, amount);
        let outage = Outage::new();
        outage.miss(today(Action::Add, 10_000), NOON);
        assert_eq!(
            outage.reach(tomorrow(Action::Add, 30_000), later),
            (30_000, 10_000)
        );

        outage.miss(today(Action::TakeBack { at }, 10_000), later);
        assert_eq!(outage.reach(tomorrow(Action::Read, 0), later), (30_000, 0));
    }
}
