//! What Redis has missed, kept until it can be told.
//!
//! There are two kinds. A *debt* is use that the fallback admitted, summed for each counter. A
//! *retry* is a whole settlement or correction that did not arrive.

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
}

struct Debt {
    /// It is negative if more was returned than used.
    amount: i128,
    first: StoreTime,
    last: StoreTime,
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
            let debts = &mut self.shards[counter.key.shard()].lock().debts;
            // Only Redis knows how much of the use was overage, so it works that out itself.
            if let Formula::Overage { of, mark } = charge.formula {
                if let Some(debt) = debts.get_mut(&charges[of.index()].counter) {
                    debt.overage_mark = Some(mark);
                }
                continue;
            }
            let amount = match charge.action.effect() {
                _ if !reading.applied || !is_owed(counter.meter) => continue,
                Effect::Use | Effect::Raise => i128::from(reading.amount),
                Effect::Lower => -i128::from(reading.amount),
                Effect::Note | Effect::None => continue,
            };
            if !debts.contains_key(&counter) && !self.take_room(charge.class) {
                continue;
            }
            let debt = debts.entry(counter).or_insert_with(|| Debt {
                amount: 0,
                first: now,
                last: now,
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
            if let Some(max_debt) = charge.max_debt {
                debt.max_level = Some(reading.ceiling + max_debt);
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
        let ShardBacklog { debts, retries } = std::mem::take(&mut *self.shards[shard].lock());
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
                kind: ClaimKind::Finish {
                    has_excess: false,
                    late_window: 0,
                },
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

impl Debt {
    fn charges(&self, mut counter: Counter, secret: Secret) -> Charges {
        if let Some(input) = &self.digest_input {
            counter.key = Key::new(secret.digest_of(input), counter.key.shard());
        }
        let action = if self.amount < 0 {
            Action::TakeBack { at: self.last }
        } else {
            Action::Backfill { at: self.last }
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
