//! Packs groups into one call of `charge.lua`, and turns its reply into their outcomes.

use bytes::{Buf, BufMut};
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use super::names::Names;
use crate::store::apply::{Cell, apply};
use crate::store::meter::{Record, Slice};
use crate::store::{Formula, Group, Key, MAX_AMOUNT, Meter, Mode, Outcome, Terms, Verdict};
use crate::time::Micros;

/// A batch takes no further group past this many words, so that it never blocks Redis for long.
const FULL_WORDS: usize = 2048;
const HEAD_BYTES: usize = 28;
/// The script returns a longer record by itself, and only its head among the others.
const LONGEST_JOINED: usize = 92;

/// The times that the script is handed.
#[derive(Clone, Copy)]
pub struct Times {
    /// Stands in for Redis's clock.
    pub now: Option<Micros>,
    /// After this, by Redis's clock, only corrections are applied.
    pub not_after: Micros,
    /// How many seconds a key outlives its meaning.
    pub grace: u64,
}

#[derive(Default)]
pub struct Batch {
    /// A claim's keys have no sum.
    keys: IndexMap<Key, Option<Sum>, RandomState>,
    meters: IndexSet<Meter, RandomState>,
    /// Each with the place of its meter.
    terms: IndexMap<Terms, usize, RandomState>,
    words: Vec<u8>,
    claims: Vec<u8>,
    claim_count: u16,
    /// The place in `keys` of each key of each group.
    places: Vec<usize>,
    group_count: u16,
    /// Whether some group does more than add amounts if they fit.
    is_intricate: bool,
}

/// All charges on one key as one. If every key's fits, every group of a plain batch passes.
#[derive(Clone, Copy)]
struct Sum {
    /// The place of the first charge's.
    meter: usize,
    amount: u64,
    ceiling: u64,
}

pub struct Replayed {
    pub now: Micros,
    /// A group that came too late to be applied has none.
    pub outcomes: Vec<Option<Outcome>>,
    /// The meters as they stand after the batch.
    pub records: Vec<(Key, Meter, Cell)>,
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

impl Batch {
    pub fn is_full(&self) -> bool {
        self.words.len() / 2 >= FULL_WORDS
    }

    pub fn push(&mut self, group: &Group) {
        self.claim_count += u16::from(group.is_correction());
        self.words.put_u16_le(group.charges.len() as u16);
        self.words.put_u16_le(if group.is_correction() {
            self.claim_count
        } else {
            0
        });
        self.group_count += 1;
        self.is_intricate |= group.is_correction();
        for charge in &group.charges {
            let Terms {
                amount,
                ceiling,
                mode,
                link,
                ..
            } = charge.terms;
            self.is_intricate |= amount == 0
                || link != Formula::None
                || !matches!(mode, Mode::Enforce | Mode::Record);
            let entry = self.terms.entry(charge.terms);
            let (terms, meter) = (
                entry.index(),
                *entry.or_insert_with(|| self.meters.insert_full(charge.terms.meter).0),
            );
            let entry = self.keys.entry(charge.key);
            let place = entry.index();
            let sum = entry.or_default().get_or_insert(Sum {
                meter,
                amount: 0,
                ceiling: MAX_AMOUNT,
            });
            sum.amount = sum.amount.saturating_add(amount);
            sum.ceiling = if mode == Mode::Enforce {
                ceiling.min(sum.ceiling)
            } else {
                sum.ceiling
            };
            self.is_intricate |= sum.meter != meter;
            self.places.push(place);
            self.words.put_u16_le(number(place));
            self.words.put_u16_le(number(terms));
        }

        if let Some(claim) = &group.claim {
            for key in [claim.ledger, claim.lease] {
                let place = self.keys.insert_full(key, None).0;
                self.places.push(place);
                self.claims.put_u16_le(number(place));
            }
            self.claims.put_u8(claim.bit);
            put_doubles(
                &mut self.claims,
                [claim.issued, claim.life, claim.renew_within.unwrap_or(0)],
            );
        } else if let Some(since) = group.since {
            self.claims.put_bytes(0, 5);
            put_doubles(&mut self.claims, [since, 0, 0]);
        }
    }

    /// Appends what follows the script in `EVAL` or `EVALSHA`.
    pub fn write_arguments(&self, command: &mut redis::Cmd, names: &Names, times: Times) {
        command.arg(self.keys.len());
        let mut name = String::new();
        for key in self.keys.keys() {
            names.write(*key, &mut name);
            command.arg(&name);
        }
        let [mut head, mut meters, mut terms] =
            [24, 33 * self.meters.len(), 29 * self.terms.len()].map(Vec::with_capacity);
        put_doubles(
            &mut head,
            [times.now.unwrap_or(0), times.not_after, times.grace],
        );
        self.meters
            .iter()
            .for_each(|meter| put_meter(&mut meters, *meter));
        self.terms
            .iter()
            .for_each(|(each, meter)| put_terms(&mut terms, each, *meter));
        command
            .arg(head)
            .arg(meters)
            .arg(terms)
            .arg(&self.words)
            .arg(&self.claims)
            .arg(self.sums());
    }

    fn sums(&self) -> Vec<u8> {
        if self.is_intricate {
            return Vec::new();
        }
        let mut out = Vec::with_capacity(2 + 18 * self.keys.len());
        out.put_u16_le(self.group_count);
        for sum in self.keys.values().flatten() {
            out.put_u16_le(number(sum.meter));
            put_doubles(&mut out, [sum.amount, sum.ceiling]);
        }
        out
    }

    /// Repeats the script's work on the records that it found.
    pub fn replay<'g>(
        &self,
        groups: impl Iterator<Item = &'g Group>,
        times: Times,
        parts: &[Vec<u8>],
    ) -> Result<Replayed, BadReply> {
        let mut parts = parts.iter().map(Vec::as_slice);
        let mut reply = parts.next().ok_or(BadReply)?;
        let (now, admissions) = (get_double(&mut reply)?, get_double(&mut reply)?);
        let mut cells = Vec::with_capacity(self.keys.len());
        let meter = |sum: &Option<Sum>| sum.map(|sum| self.meters[sum.meter]);
        for sum in self.keys.values() {
            let has_slices = meter(sum).is_some_and(Meter::has_slices);
            cells.push(Cell {
                record: get_record(&mut reply, &mut parts, has_slices)?,
                ..Cell::default()
            });
        }

        let mut first = 0;
        let outcomes: Vec<_> = groups
            .map(|group| {
                let places = &self.places[first..];
                first += group.keys().count();
                let applied = now <= times.not_after || group.is_correction();
                applied.then(|| apply(group, now, 1, &mut cells, places))
            })
            .collect();
        let admitted = outcomes
            .iter()
            .flatten()
            .filter(|each| each.verdict == Verdict::Admitted);
        if admitted.count() as u64 != admissions || !reply.is_empty() || parts.next().is_some() {
            return Err(BadReply);
        }
        let records = self
            .keys
            .iter()
            .zip(cells)
            .filter_map(|((key, sum), cell)| Some((*key, meter(sum)?, cell)));
        Ok(Replayed {
            now,
            outcomes,
            records: records.collect(),
        })
    }
}

/// Lua counts from 1.
fn number(index: usize) -> u16 {
    index as u16 + 1
}

fn put_doubles<const N: usize>(out: &mut Vec<u8>, numbers: [u64; N]) {
    numbers
        .into_iter()
        .for_each(|number| out.put_f64_le(number as f64));
}

fn put_meter(out: &mut Vec<u8>, meter: Meter) {
    let (kind, shape) = match meter {
        Meter::Bucket { count, period } => (1, [count.max(1), period.max(1), 0, 0]),
        Meter::Fixed { length } => (2, [length, 0, 0, 0]),
        Meter::Weighted { length } => (3, [length, 0, 0, 0]),
        Meter::Calendar { bounds } => (4, bounds),
        Meter::Sliding { length } => (5, [length, 0, 0, 0]),
        Meter::Slots { hold } => (6, [hold, 0, 0, 0]),
        Meter::Mark { length } => (7, [length, 0, 0, 0]),
    };
    out.put_u8(kind);
    put_doubles(out, shape);
}

fn put_terms(out: &mut Vec<u8>, terms: &Terms, meter: usize) {
    let (link, factor) = match terms.link {
        Formula::None => (0, 0),
        Formula::Earned(each) => (1, each),
        Formula::Split => (2, 0),
        Formula::Times(room) => (3, room),
        Formula::Otherwise(lower) => (4, lower),
        Formula::Excess(mark) => (5, mark),
    };
    out.put_u16_le(number(meter));
    out.put_slice(&[
        u8::from(matches!(terms.meter, Meter::Slots { .. })),
        terms.mode as u8,
        link,
    ]);
    put_doubles(out, [factor, terms.amount, terms.ceiling]);
}

/// Anything but a whole number in the doubles' exact range was not written by the script.
fn get_double(bytes: &mut &[u8]) -> Result<u64, BadReply> {
    let number = bytes.try_get_f64_le()?;
    let whole = number as u64;
    if whole as f64 == number && whole >> 53 == 0 {
        Ok(whole)
    } else {
        Err(BadReply)
    }
}

fn get_record<'r>(
    bytes: &mut &'r [u8],
    long_records: &mut impl Iterator<Item = &'r [u8]>,
    has_slices: bool,
) -> Result<Record, BadReply> {
    let numbers = [get_double(bytes)?, get_double(bytes)?, get_double(bytes)?];
    let _expiry = bytes.try_get_u32_le()?;
    let count = if has_slices {
        numbers[1] as usize / 16
    } else {
        0
    };
    let mut apart;
    let bytes = if HEAD_BYTES + count * 16 > LONGEST_JOINED {
        apart = long_records
            .next()
            .and_then(|record| record.get(HEAD_BYTES..))
            .ok_or(BadReply)?;
        &mut apart
    } else {
        bytes
    };
    let mut slices = Vec::with_capacity(count.min(bytes.len() / 16));
    for _ in 0..count {
        slices.push(Slice {
            at: get_double(bytes)?,
            count: get_double(bytes)?,
        });
    }
    Ok(Record { numbers, slices })
}
