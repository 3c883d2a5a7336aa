//! Turns the reply of `charge.lua` into an outcome for each operation.
//!
//! The script returns the records as it found them, and this repeats its work on them. That keeps
//! the arithmetic for readings out of Redis, which cannot be scaled out as replicas can.
//!
//! The reply is a list of strings. The first has the time, the number of operations that were
//! admitted, and each key's record in turn. A long record has only its head there, and follows
//! whole as a string of its own. A damaged record has a head whose first number is -1.

use bytes::Buf;

use super::batch::{Batch, Times};
use crate::store::apply::{Cell, Cells, apply};
use crate::store::counter::{Counter, Meter};
use crate::store::error::StoreError;
use crate::store::key::Key;
use crate::store::meter::{Record, Slice, with_count};
use crate::store::operation::Operation;
use crate::store::outcome::Outcome;
use crate::time::{StoreTime, UnixTime};

/// Three numbers, and the second at which the key expires.
const HEAD_BYTES: usize = 28;
const SLICE_BYTES: usize = 16;
/// A longer record comes as a string of its own.
const LONGEST_JOINED: usize = 92;
/// Doubles hold every whole number up to this.
const MAX_EXACT: u64 = 1 << f64::MANTISSA_DIGITS;

pub struct Replayed {
    pub now: StoreTime,
    /// One for each operation.
    pub results: Vec<Result<Outcome, StoreError>>,
    /// The counters as they stand after the batch.
    pub records: Vec<(Counter, Cell)>,
    pub damaged: Vec<Key>,
}

/// The reply is not what the script returns for this batch.
#[derive(Debug, thiserror::Error)]
#[error("the reply does not match the batch; is another program writing under weir's key prefix?")]
pub struct BadReply;

impl From<bytes::TryGetError> for BadReply {
    fn from(_: bytes::TryGetError) -> Self {
        Self
    }
}

/// `operations` are those that were pushed to the batch, in order.
pub fn replay<'o>(
    batch: &Batch,
    operations: impl Iterator<Item = &'o Operation>,
    times: Times,
    reply: &[Vec<u8>],
) -> Result<Replayed, BadReply> {
    let (joined, long_records) = reply.split_first().ok_or(BadReply)?;
    let mut reader = Reader {
        joined,
        long_records: long_records.iter(),
    };
    let now = UnixTime::from_micros(get_number(&mut reader.joined)?);
    let admitted_in_redis = get_number(&mut reader.joined)?;

    let mut cells = vec![Cell::default(); batch.keys().len()];
    let mut damaged = Vec::new();
    let mut is_comparable = true;
    for ((key, meter), cell) in batch.keys().zip(&mut cells) {
        match reader.record(meter)? {
            Found::Sound(record) => cell.record = record,
            Found::DamagedHead => damaged.push(key),
            Found::DamagedSlices => {
                damaged.push(key);
                is_comparable = false;
            }
        }
    }

    let is_late = now > times.deadline;
    let now = StoreTime::read_by_store(now);
    let mut results = Vec::with_capacity(operations.size_hint().0);
    let mut key_indexes = batch.key_indexes();
    for operation in operations {
        let key_count = operation.keys().count();
        let (indexes, rest) = key_indexes.split_at_checked(key_count).ok_or(BadReply)?;
        key_indexes = rest;
        let is_damaged = |(key, _)| damaged.contains(&key);
        results.push(if is_late && operation.has_deadline() {
            Err(StoreError::Late)
        } else if !damaged.is_empty() && operation.keys().any(is_damaged) {
            Err(StoreError::Damaged)
        } else {
            let all = &mut cells;
            Ok(apply(operation, now, 1, Cells { all, indexes }))
        });
    }

    let outcomes = results.iter().flatten();
    let admitted_here = outcomes.filter(|outcome| outcome.is_admitted()).count();
    let disagrees = is_comparable && admitted_here as u64 != admitted_in_redis;
    if disagrees || !reader.is_at_end() {
        return Err(BadReply);
    }
    let mut records = Vec::with_capacity(cells.len());
    for ((key, meter), mut cell) in batch.keys().zip(cells) {
        let Some(meter) = meter.filter(|_| !damaged.contains(&key)) else {
            continue;
        };
        // If all operations on the record were skipped, none has worked out how long it matters.
        if cell.keep_until == UnixTime::EPOCH {
            let record = &mut cell.record;
            cell.keep_until = with_count(meter, record, now.unix(), |count| count.expiry());
        }
        records.push((Counter { key, meter }, cell));
    }
    Ok(Replayed {
        now,
        results,
        records,
        damaged,
    })
}

enum Found {
    Sound(Record),
    /// The script has skipped the operations on this record.
    DamagedHead,
    /// Checking every slice would cost Redis too much, so the script has applied the operations on
    /// this record, with a result that cannot be repeated here.
    DamagedSlices,
}

struct Reader<'r> {
    joined: &'r [u8],
    long_records: std::slice::Iter<'r, Vec<u8>>,
}

impl Reader<'_> {
    /// The next key's record.
    fn record(&mut self, meter: Option<Meter>) -> Result<Found, BadReply> {
        let (mut head, rest) = self.joined.split_at_checked(HEAD_BYTES).ok_or(BadReply)?;
        self.joined = rest;
        let first = head.try_get_f64_le()?;
        if first < 0.0 {
            return Ok(Found::DamagedHead);
        }
        let numbers = [
            exact(first).ok_or(BadReply)?,
            get_number(&mut head)?,
            get_number(&mut head)?,
        ];

        // A log's second number is the size of its slices.
        let has_slices = meter.is_some_and(Meter::has_slices);
        let size = if has_slices { numbers[1] as usize } else { 0 };
        let encoded_slices = if HEAD_BYTES + size > LONGEST_JOINED {
            let record = self.long_records.next().ok_or(BadReply)?;
            record.get(HEAD_BYTES..).ok_or(BadReply)?
        } else {
            let (slices, rest) = self.joined.split_at_checked(size).ok_or(BadReply)?;
            self.joined = rest;
            slices
        };
        let mut slices = Vec::with_capacity(encoded_slices.len() / SLICE_BYTES);
        let mut total = 0_u64;
        for mut slice in encoded_slices.chunks(SLICE_BYTES) {
            let at = exact(slice.try_get_f64_le()?);
            let count = exact(slice.try_get_f64_le()?);
            let (Some(at), Some(count)) = (at, count) else {
                return Ok(Found::DamagedSlices);
            };
            total = total.saturating_add(count);
            slices.push(Slice { at, count });
        }
        if has_slices && (total != numbers[0] || !slices.is_sorted_by_key(|slice| slice.at)) {
            return Ok(Found::DamagedSlices);
        }
        Ok(Found::Sound(Record { numbers, slices }))
    }

    fn is_at_end(&self) -> bool {
        self.joined.is_empty() && self.long_records.len() == 0
    }
}

fn get_number(bytes: &mut &[u8]) -> Result<u64, BadReply> {
    exact(bytes.try_get_f64_le()?).ok_or(BadReply)
}

/// The script writes only whole numbers that a double holds exactly.
fn exact(number: f64) -> Option<u64> {
    let whole = number as u64;
    (whole as f64 == number && whole < MAX_EXACT).then_some(whole)
}
