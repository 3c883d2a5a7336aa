//! What a replica does by itself while Redis cannot answer, and what it owes Redis afterwards.

use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::secret::Secret;
use crate::store::apply::Cell;
use crate::store::memory::Counters;
use crate::store::{
    Charge, ChargeClass, Claim, Formula, Group, Key, MAX_AMOUNT, Meter, Mode, Outcome, SHARDS,
    StoreError, TICKETS_PER_LEDGER,
};
use crate::time::{HOUR, Micros, SECOND};

/// Use other than of a quota is made up for only after a hiccup. After an outage it would arrive
/// as one lump, long after it had ceased to matter.
const HICCUP: Micros = 2 * SECOND;

pub struct Fallback {
    /// Starts from the counts that Redis last showed.
    counters: Counters,
    backlogs: Vec<Mutex<Backlog>>,
    /// Over all backlogs.
    owed: AtomicUsize,
    most_owed: usize,
}

#[derive(Default)]
struct Backlog {
    debts: HashMap<(Key, Meter), Debt>,
    retries: Vec<Group>,
}

struct Debt {
    amount: i128,
    first: Micros,
    last: Micros,
    class: ChargeClass,
    overage: Option<Charge>,
    /// What its key is a digest of, if that was made under a provisional secret.
    input: Option<Vec<u8>>,
}

impl Fallback {
    pub fn new(max_keys: usize) -> Self {
        let backlogs = (0..SHARDS).map(|_| Mutex::default()).collect();
        Self {
            counters: Counters::new(max_keys),
            backlogs,
            owed: AtomicUsize::new(0),
            most_owed: max_keys,
        }
    }

    /// A count is not lowered while Redis may have yet to hear of calls that passed without it. Such
    /// a call is a debt only once its own batch has been answered, so recent ones are assumed to be.
    pub fn remember(&self, records: Vec<(Key, Meter, Cell)>, now: Micros) {
        let is_owed = |key: Key, meter| {
            self.owed.load(Ordering::Relaxed) > 0
                && self.backlogs[key.shard()]
                    .lock()
                    .debts
                    .contains_key(&(key, meter))
        };
        self.counters.copy(records, now, |key, meter, charged| {
            now <= charged + HICCUP || is_owed(key, meter)
        });
    }

    /// Admits one `weight`th of what each limit has left. With `brief_slots` they lapse within a
    /// second, for where the finish cannot be relied on to come back to this replica.
    pub fn apply(
        &self,
        group: &Group,
        weight: u64,
        brief_slots: bool,
        clock: impl FnOnce() -> Micros,
    ) -> Result<Outcome, StoreError> {
        let mut group = group.clone();
        for charge in group.charges.iter_mut().filter(|_| brief_slots) {
            if let Meter::Slots { hold } = &mut charge.terms.meter {
                *hold = SECOND.min(*hold);
            }
        }
        let mut outcome = self.counters.apply(&group, weight.max(1), clock)?;
        outcome
            .readings
            .iter_mut()
            .for_each(|reading| reading.local = true);
        Ok(outcome)
    }

    /// Notes an admitted group that Redis is known not to have applied.
    pub fn record_debt(&self, group: &Group, now: Micros) {
        for (
            index,
            Charge {
                key, terms, class, ..
            },
        ) in group.charges.iter().enumerate()
        {
            let mut backlog = self.backlogs[key.shard()].lock();
            if let (Formula::Excess(_), Some(count)) = (
                terms.link,
                index
                    .checked_sub(1)
                    .and_then(|before| group.charges.get(before)),
            ) {
                if let Some(debt) = backlog.debts.get_mut(&(count.key, count.terms.meter)) {
                    debt.overage = group.charges.get(index).copied();
                }
                continue;
            }
            let amount = match (terms.meter, terms.mode) {
                (Meter::Slots { .. } | Meter::Mark { .. }, _) => continue,
                (_, Mode::Enforce | Mode::Record | Mode::TopUp) => i128::from(terms.amount),
                (_, Mode::TakeBack | Mode::Refund) => -i128::from(terms.amount),
                _ => continue,
            };
            let is_new = !backlog.debts.contains_key(&(*key, terms.meter));
            if amount == 0 || (is_new && !self.take_room(*class)) {
                continue;
            }
            let debt = backlog.debts.entry((*key, terms.meter)).or_insert(Debt {
                amount: 0,
                first: now,
                last: now,
                class: *class,
                overage: None,
                input: group
                    .inputs
                    .iter()
                    .find(|(of, _)| of == key)
                    .map(|(_, input)| input.clone()),
            });
            if *class != ChargeClass::Quota && now > debt.first + HICCUP {
                (debt.amount, debt.first) = (0, now);
            }
            (debt.amount, debt.last) = (debt.amount + amount, now);
        }
    }

    /// Keeps a correction for when its shard is back.
    pub fn retry(&self, group: Group) {
        let does_something =
            group.claim.is_some() || group.charges.iter().any(|charge| charge.terms.amount > 0);
        if does_something && self.take_room(ChargeClass::Quota) {
            self.backlogs[group.shard()].lock().retries.push(group);
        }
    }

    /// Half of the room is kept for quotas and corrections.
    fn take_room(&self, class: ChargeClass) -> bool {
        let most = if class == ChargeClass::Quota {
            self.most_owed
        } else {
            self.most_owed / 2
        };
        self.owed
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |owed| {
                (owed < most).then_some(owed + 1)
            })
            .is_ok()
    }

    /// Empties a shard's backlog into the groups that make up for it. Each debt has a claim of its
    /// own, so that it can be sent until Redis confirms it and still counts once.
    pub fn take_backlog(&self, shard: usize, secret: Secret, now: Micros) -> Vec<Group> {
        let Backlog { debts, mut retries } = std::mem::take(&mut *self.backlogs[shard].lock());
        self.owed
            .fetch_sub(debts.len() + retries.len(), Ordering::Relaxed);
        let current = debts
            .into_iter()
            .filter(|(_, debt)| debt.class == ChargeClass::Quota || now <= debt.last + HICCUP);
        let ledgers =
            Key::from_digest(u128::from(getrandom::u64().unwrap_or(now)) << 24).on_shard(shard);
        retries.extend(current.zip(0..).map(|(((key, meter), debt), number)| {
            let ledger = ledgers.variant(1 + number / TICKETS_PER_LEDGER);
            let life = now.saturating_sub(debt.last)
                + if debt.class == ChargeClass::Quota {
                    HOUR
                } else {
                    HICCUP
                };
            let claim = Claim {
                ledger,
                bit: (number % TICKETS_PER_LEDGER) as u8,
                lease: ledger.companion(1),
                issued: debt.last,
                life,
                renew_within: None,
            };
            let (provisional, key) = (
                key,
                debt.input.map_or(key, |input| {
                    Key::from_digest(secret.digest_of(&input)).on_shard(shard)
                }),
            );
            let mode = if debt.amount < 0 {
                Mode::TakeBack
            } else {
                Mode::TopUp
            };
            let amount = debt.amount.unsigned_abs().min(MAX_AMOUNT.into()) as u64;
            let overage = debt.overage.map(|overage| {
                Charge::new(
                    key.companion(overage.key.0[11] ^ provisional.0[11]),
                    meter,
                    mode,
                    amount,
                    0,
                )
                .linked(overage.terms.link)
            });
            let charges = [Charge::new(key, meter, mode, amount, 0)]
                .into_iter()
                .chain(overage)
                .collect();
            Group {
                claim: Some(claim),
                ..Group::of(charges)
            }
        }));
        retries
    }
}
