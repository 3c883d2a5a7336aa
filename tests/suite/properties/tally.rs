//! What one count must hold, worked out from the whole list of what was added and returned.
//!
//! weir keeps a few numbers for each count. The model keeps every amount and adds them up anew for
//! each question, which is slow and hard to get wrong. Its answer is a range. That is one number,
//! except where the manual leaves weir some freedom:
//!
//! | Case | Range |
//! |---|---|
//! | An amount has just left a sliding window | With or without it, for 1/60 of the length |
//! | A bucket has run at several rates | From the fastest drain to the slowest |
//! | Another count has run under several meters, or the test cannot follow it | From zero to all that was ever added |

use std::ops::{Range, RangeInclusive};

use super::time::{Calendar, DAY, Micros};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meter {
    Bucket {
        count: u64,
        period: Micros,
    },
    Sliding {
        length: Micros,
    },
    Slots {
        hold: Micros,
    },
    Fixed {
        length: Micros,
    },
    Weighted {
        length: Micros,
    },
    Calendar(Calendar),
    /// A `deny` or `utilisation` limit counts no calls.
    None,
}

impl Meter {
    /// The period that holds a time, for the meters that start again at the end of one.
    fn period_at(self, time: Micros) -> Option<Range<Micros>> {
        match self {
            Self::Fixed { length } | Self::Weighted { length } => {
                let start = time - time % length;
                Some(start..start + length)
            }
            Self::Calendar(calendar) => Some(calendar.period_at(time)),
            _ => None,
        }
    }

    /// The earliest time from which an amount is still in its window.
    pub fn oldest_at(self, now: Micros) -> Micros {
        match self {
            Self::Sliding { length } | Self::Slots { hold: length } => now - length + 1,
            Self::Weighted { length } => now - now % length - length,
            _ => self.period_at(now).map_or(0, |period| period.start),
        }
    }
}

/// Every period that the generator uses divides this, so a bucket's level is a whole number of
/// parts of a unit at every microsecond.
const PARTS_PER_UNIT: i128 = 30 * DAY as i128;

/// Says which amount a finish corrects.
pub type EntryId = usize;

/// Entries have two figures, for the two ends of the range.
const LEAST: usize = 0;
const MOST: usize = 1;

struct Entry {
    at: Micros,
    /// Negative where an amount is returned to a bucket.
    amount: [i128; 2],
    was_refunded: bool,
}

pub struct Tally {
    meter: Meter,
    /// Each meter under which weir has looked at the count, with repeats if it went back and forth.
    meters: Vec<Meter>,
    entries: Vec<Entry>,
    ever_added: u64,
    is_followed: bool,
}

impl Tally {
    pub fn new(meter: Meter) -> Self {
        Self {
            meter,
            meters: vec![meter],
            entries: Vec::new(),
            ever_added: 0,
            is_followed: true,
        }
    }

    pub fn use_meter(&mut self, meter: Meter) {
        if meter != self.meter {
            self.meter = meter;
            self.meters.push(meter);
            self.is_followed &= self.is_bucket();
        }
    }

    fn is_bucket(&self) -> bool {
        matches!(self.meter, Meter::Bucket { .. })
    }

    /// Something has happened for which the manual gives no figure, and that added at most `most`.
    pub fn lose_track(&mut self, most: u64) {
        self.is_followed = false;
        self.ever_added += most;
    }

    pub fn add(&mut self, amount: RangeInclusive<u64>, now: Micros) -> EntryId {
        self.ever_added += amount.end();
        self.push([*amount.start(), *amount.end()].map(i128::from), now)
    }

    fn push(&mut self, amount: [i128; 2], at: Micros) -> EntryId {
        self.entries.push(Entry {
            at,
            amount,
            was_refunded: false,
        });
        self.entries.len() - 1
    }

    /// Charges more for an earlier call: in its window if that is still there, and else now.
    pub fn top_up(&mut self, id: EntryId, amount: RangeInclusive<u64>, now: Micros) {
        let has_slid_out = match self.meter {
            Meter::Weighted { length } => self.entries[id].at + length <= now,
            _ => false,
        };
        if self.is_bucket() || has_slid_out || self.is_gone(id, now) {
            self.add(amount, now);
            return;
        }
        self.ever_added += amount.end();
        let entry = &mut self.entries[id];
        entry.amount[LEAST] += i128::from(*amount.start());
        entry.amount[MOST] += i128::from(*amount.end());
        self.is_followed &= !entry.was_refunded;
    }

    /// Whether the window of an amount is over. A calendar quota keeps its last period, to bill it.
    fn is_gone(&self, id: EntryId, now: Micros) -> bool {
        let mut oldest = self.meter.oldest_at(now);
        if let Meter::Calendar(calendar) = self.meter {
            oldest = calendar.period_at(oldest - 1).start;
        }
        self.entries[id].at < oldest
    }

    /// Returns part of what an earlier call took.
    pub fn take_back(&mut self, id: EntryId, amount: u64, now: Micros) {
        if self.is_bucket() {
            self.refund(amount, now);
        } else if !self.is_gone(id, now) {
            let entry = &mut self.entries[id];
            entry.amount = entry.amount.map(|held| held - i128::from(amount));
            // A refund has returned some of this amount already, so others' may be returned now.
            self.is_followed &= !entry.was_refunded;
        }
    }

    /// Returns an amount, newest use first.
    pub fn refund(&mut self, amount: u64, now: Micros) {
        if self.is_bucket() {
            self.push([-i128::from(amount); 2], now);
            return;
        }
        for end in [LEAST, MOST] {
            let oldest = self.oldest_counted(end, now);
            let mut left = i128::from(amount);
            for entry in self.entries.iter_mut().rev() {
                let taken = left.min(entry.amount[end]);
                if entry.at >= oldest && taken > 0 {
                    entry.amount[end] -= taken;
                    entry.was_refunded = true;
                    left -= taken;
                }
            }
        }
    }

    fn oldest_counted(&self, end: usize, now: Micros) -> Micros {
        match self.meter {
            Meter::Sliding { length } if end == MOST => self.meter.oldest_at(now) - length / 60,
            _ => self.meter.oldest_at(now),
        }
    }

    pub fn used(&self, now: Micros) -> RangeInclusive<u64> {
        if !self.is_followed {
            0..=self.ever_added
        } else if self.is_bucket() {
            self.level(now)
        } else {
            self.sum(LEAST, now)..=self.sum(MOST, now)
        }
    }

    fn sum(&self, end: usize, now: Micros) -> u64 {
        let since = |oldest: Micros| -> u128 {
            let entries = self.entries.iter().filter(|entry| entry.at >= oldest);
            entries.map(|entry| entry.amount[end] as u128).sum()
        };
        let all = since(self.oldest_counted(end, now));
        let Meter::Weighted { length } = self.meter else {
            return all as u64;
        };
        let this_period = since(now - now % length);
        let overlap = u128::from(length - now % length);
        let last_period = ((all - this_period) * overlap).div_ceil(length.into());
        (this_period + last_period) as u64
    }

    fn level(&self, now: Micros) -> RangeInclusive<u64> {
        let mut drains = Vec::new();
        let mut periods = Vec::new();
        for meter in &self.meters {
            if let Meter::Bucket { count, period } = *meter {
                let parts_per_microsecond = PARTS_PER_UNIT / i128::from(period);
                drains.push(i128::from(count) * parts_per_microsecond);
                // A rate of 0 refuses everything, and may drain as a rate of 1 does.
                drains.push(i128::from(count.max(1)) * parts_per_microsecond);
                periods.push(period);
            }
        }
        // With each change of period, the unit that is draining may be rounded either way.
        periods.dedup();
        let rounding = periods.len() as u64 - 1;
        let least = self.drained(LEAST, *drains.iter().max().unwrap(), now);
        let most = self.drained(MOST, *drains.iter().min().unwrap(), now);
        least.saturating_sub(rounding)..=most + rounding
    }

    /// The level in whole units, rounded up, if the bucket loses `drain` parts each microsecond.
    fn drained(&self, end: usize, drain: i128, now: Micros) -> u64 {
        let mut level = 0;
        let mut drained_until = 0;
        for entry in &self.entries {
            level = (level - drain * i128::from(entry.at - drained_until)).max(0);
            level = (level + entry.amount[end] * PARTS_PER_UNIT).max(0);
            drained_until = entry.at;
        }
        level = (level - drain * i128::from(now - drained_until)).max(0);
        (level as u128).div_ceil(PARTS_PER_UNIT as u128) as u64
    }
}
