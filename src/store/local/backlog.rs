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

/// How long the finish of an unconfirmed check is waited for.
const UNCONFIRMED_LIFE: Micros = HOUR;

pub struct Backlog {
    shards: Vec<Mutex<ShardBacklog>>,
    /// The debts and retries of all shards.
    size: AtomicUsize,
    max_size: usize,
}

#[derive(Default)]
struct ShardBacklog {
    debts: HashMap<Counter, Debt>,
    retries: Vec<Operation>,
    /// Use that the fallback admitted, and that Redis may or may not have counted.
    unconfirmed: HashMap<Counter, Unconfirmed>,
}

struct Unconfirmed {
    amount: u64,
    last: StoreTime,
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
    /// The count above which use is overage too.
    overage_mark: Option<u64>,
    /// The highest that the count may be brought to, if a charge has bounded it.
    max_level: Option<u64>,
    /// What the key is a digest of, if that was made under a provisional secret.
    digest_input: Option<Vec<u8>>,
}

impl Backlog {
    pub fn new(max_size: usize) -> Self {
        Self {
            shards: (0..SHARDS).map(|_| Mutex::default()).collect(),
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
            let ShardBacklog {
                debts, unconfirmed, ..
            } = &mut *self.shards[counter.key.shard()].lock();
            // Only Redis knows how much of the use was overage, so it works that out itself.
            if let Formula::Overage { of, mark } = charge.formula {
                if let Some(debt) = debts.get_mut(&charges[of.index()].counter) {
                    debt.overage_mark = Some(mark);
                }
                continue;
            }
            let amount = match charge.action.effect() {
                _ if !reading.applied || !is_owed(counter.meter) => continue,
                Effect::Use | Effect::Increase => i128::from(reading.amount),
                Effect::Decrease if has_left(charge, now) => continue,
                Effect::Decrease => {
                    let withheld = withhold(unconfirmed.get_mut(&counter), reading.amount);
                    -i128::from(reading.amount - withheld)
                }
                Effect::Note | Effect::None => continue,
            };
            if !debts.contains_key(&counter) && !self.take_room(charge.class) {
                continue;
            }
            let debt = debts.entry(counter).or_insert_with(|| Debt {
                amount: 0,
                first: now,
                last: now,
                counted_at: now,
                class: charge.class,
                overage_mark: None,
                max_level: None,
                digest_input: charges.provisional_input(counter.key).map(Vec::from),
            });
            if debt.class != ChargeClass::Quota && now > debt.first + HICCUP {
                debt.amount = 0;
                debt.first = now;
            }
            debt.amount += amount;
            debt.last = now;
            debt.counted_at = match (counter.meter, charge.action.time()) {
                (Meter::Calendar { .. }, Some(at)) => at,
                _ => now,
            };
            if let Some(max_debt) = charge.max_debt {
                debt.max_level = Some(reading.ceiling + max_debt);
            }
        }
    }

    /// Notes a check that the fallback admitted, and whose fate in Redis nobody will ever know.
    ///
    /// Its finish may return a part of its estimate. If Redis never counted the estimate, that
    /// would erase other calls' use, so this much is withheld from what is returned.
    pub fn record_unconfirmed(&self, check: &Operation, in_fallback: &Outcome) {
        let last = in_fallback.now;
        for charge in check.charges().iter() {
            let is_use = charge.action.effect() == Effect::Use && is_owed(charge.counter.meter);
            // Only a volatile count has finishes.
            if !is_use || !charge.is_volatile {
                continue;
            }
            let unconfirmed = &mut self.shards[charge.counter.key.shard()].lock().unconfirmed;
            if unconfirmed.len() <= self.max_size / SHARDS {
                let blank = Unconfirmed { amount: 0, last };
                let entry = unconfirmed.entry(charge.counter).or_insert(blank);
                entry.amount = entry.amount.saturating_add(charge.amount);
                entry.last = last;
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
        let is_recent =
            |entry: &Unconfirmed| now.unix().since(entry.last.unix()) < UNCONFIRMED_LIFE;
        backlog.unconfirmed.retain(|_, entry| is_recent(entry));
        let debts = std::mem::take(&mut backlog.debts);
        let retries = std::mem::take(&mut backlog.retries);
        drop(backlog);

        self.size
            .fetch_sub(debts.len() + retries.len(), Ordering::Relaxed);
        let mut operations = retries;
        let ledgers = Key::new(fastrand::u128(..), shard);
        for (number, (counter, debt)) in (0..).zip(debts) {
            let age = now.unix().since(debt.last.unix());
            let life_left = match debt.class {
                ChargeClass::Quota => QUOTA_DEBT_LIFE,
                ChargeClass::Plain | ChargeClass::Capacity if age <= HICCUP => HICCUP,
                ChargeClass::Plain | ChargeClass::Capacity => continue,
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

/// Sets as much of an amount against unconfirmed use as that covers, and returns how much.
fn withhold(unconfirmed: Option<&mut Unconfirmed>, amount: u64) -> u64 {
    let Some(unconfirmed) = unconfirmed else {
        return 0;
    };
    let withheld = amount.min(unconfirmed.amount);
    unconfirmed.amount -= withheld;
    withheld
}

impl Debt {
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
