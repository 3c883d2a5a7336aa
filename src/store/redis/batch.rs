//! Packs operations into one call of `charge.lua`. The script's first comment lists its arguments.

use bytes::BufMut;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use super::encode::{Terms, put_claim, put_correction, put_doubles, put_index, put_meter};
use super::names::Names;
use crate::store::charge::{Action, Charge, Formula};
use crate::store::counter::Meter;
use crate::store::format::MAX_AMOUNT;
use crate::store::key::Key;
use crate::store::operation::Operation;
use crate::time::UnixTime;

/// A batch takes no further operation past this size, so that it never blocks Redis for long. It
/// is about a thousand charges.
const FULL_BYTES: usize = 4_096;

/// The times that the script is handed.
#[derive(Clone, Copy)]
pub struct Times {
    /// Takes the place of Redis's clock.
    pub imposed_now: Option<UnixTime>,
    /// After this, by Redis's clock, checks are skipped: their callers have stopped waiting.
    pub deadline: UnixTime,
    /// How long a key outlives its meaning.
    pub grace_seconds: u64,
}

#[derive(Default)]
pub struct Batch {
    /// Ledgers and leases have no meter, and so no sum.
    keys: IndexMap<Key, Option<KeySum>, RandomState>,
    meters: IndexSet<Meter, RandomState>,
    /// Each with the index of its meter.
    terms: IndexMap<Terms, usize, RandomState>,
    operations: Vec<u8>,
    operation_count: u16,
    claims: Vec<u8>,
    claim_count: u16,
    /// For each key of each operation in turn, its index in `keys`.
    key_indexes: Vec<usize>,
    /// Whether the script must look at each operation, and cannot go by the sums alone.
    needs_detail: bool,
}

/// All charges on one key as one. If all charges only add, and every key's sum fits its lowest
/// ceiling, then every operation passes. Most batches are like that.
#[derive(Clone, Copy)]
struct KeySum {
    meter_index: usize,
    amount: u64,
    lowest_ceiling: u64,
}

impl Batch {
    pub fn is_full(&self) -> bool {
        self.operations.len() >= FULL_BYTES
    }

    pub fn push(&mut self, operation: &Operation) {
        let charges = operation.charges();
        self.operation_count += 1;
        self.operations.put_u16_le(charges.len() as u16);
        if operation.has_deadline() {
            self.operations.put_u16_le(0);
        } else {
            self.needs_detail = true;
            self.claim_count += 1;
            self.operations.put_u16_le(self.claim_count);
        }

        let base_time = match operation {
            Operation::Check { .. } => None,
            Operation::Settlement { claim, .. } => Some(claim.issued),
            Operation::Correction { .. } => charges.iter().find_map(|charge| charge.action.time()),
        };
        let base_time = base_time.map_or(UnixTime::EPOCH, |time| time.unix());
        for charge in charges.iter() {
            self.push_charge(charge, base_time);
        }

        match operation {
            Operation::Check { .. } => {}
            Operation::Correction { .. } => put_correction(&mut self.claims, base_time),
            Operation::Settlement { claim, .. } => {
                let (ledger_index, _) = self.keys.insert_full(claim.ledger, None);
                let (lease_index, _) = self.keys.insert_full(claim.lease, None);
                self.key_indexes.extend([ledger_index, lease_index]);
                put_claim(&mut self.claims, claim, ledger_index, lease_index);
            }
        }
    }

    fn push_charge(&mut self, charge: &Charge, base_time: UnixTime) {
        let terms = self.terms.entry(Terms::of(charge, base_time));
        let terms_index = terms.index();
        let meter_index = *terms.or_insert_with(|| self.meters.insert_full(charge.counter.meter).0);

        let key = self.keys.entry(charge.counter.key);
        let key_index = key.index();
        let sum = key.or_default().get_or_insert(KeySum {
            meter_index,
            amount: 0,
            lowest_ceiling: MAX_AMOUNT,
        });
        sum.amount = sum.amount.saturating_add(charge.amount);
        if charge.action == Action::Enforce {
            sum.lowest_ceiling = sum.lowest_ceiling.min(charge.ceiling);
        }
        self.needs_detail |= sum.meter_index != meter_index || !only_adds(charge);

        self.key_indexes.push(key_index);
        put_index(&mut self.operations, key_index);
        put_index(&mut self.operations, terms_index);
    }

    /// Appends what follows the script in `EVAL` or `EVALSHA`.
    pub fn write_arguments<'c>(
        &self,
        command: &'c mut redis::Cmd,
        names: &Names,
        times: Times,
    ) -> &'c mut redis::Cmd {
        command.arg(self.keys.len());
        let mut name = String::new();
        for key in self.keys.keys() {
            names.write(*key, &mut name);
            command.arg(&name);
        }

        let mut encoded_times = Vec::with_capacity(24);
        let now = times.imposed_now.map_or(0, UnixTime::as_micros);
        let deadline = times.deadline.as_micros();
        put_doubles(&mut encoded_times, [now, deadline, times.grace_seconds]);

        let mut meters = Vec::with_capacity(33 * self.meters.len());
        for meter in &self.meters {
            put_meter(&mut meters, *meter);
        }
        let mut encoded_terms = Vec::with_capacity(36 * self.terms.len());
        for (terms, meter_index) in &self.terms {
            terms.put(&mut encoded_terms, *meter_index);
        }
        let has_slices = |(_, meter): (Key, Option<Meter>)| meter.is_some_and(Meter::has_slices);
        let log_flags: Vec<u8> = self.keys().map(has_slices).map(u8::from).collect();

        command
            .arg(encoded_times)
            .arg(meters)
            .arg(encoded_terms)
            .arg(&self.operations)
            .arg(&self.claims)
            .arg(self.sums())
            .arg(log_flags)
    }

    fn sums(&self) -> Vec<u8> {
        if self.needs_detail {
            return Vec::new();
        }
        let mut out = Vec::with_capacity(2 + 18 * self.keys.len());
        out.put_u16_le(self.operation_count);
        for sum in self.keys.values().flatten() {
            put_index(&mut out, sum.meter_index);
            put_doubles(&mut out, [sum.amount, sum.lowest_ceiling]);
        }
        out
    }

    /// The keys in the order in which the script gets them, each with its first charge's meter.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = (Key, Option<Meter>)> {
        self.keys.iter().map(|(key, sum)| {
            let meter = sum.map(|sum| self.meters[sum.meter_index]);
            (*key, meter)
        })
    }

    /// For each of [`Operation::keys`] of each operation in turn, its index in [`Self::keys`].
    pub fn key_indexes(&self) -> &[usize] {
        &self.key_indexes
    }
}

/// Whether a charge of an admitted check does nothing but add its own amount.
fn only_adds(charge: &Charge) -> bool {
    matches!(charge.action, Action::Enforce | Action::Add)
        && charge.amount > 0
        && charge.formula == Formula::Constant
        && charge.max_debt.is_none()
}
