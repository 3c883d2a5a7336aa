//! The arithmetic of the meters. `redis/charge.lua` repeats the parts that change a record.

mod bucket;
mod log;
mod mark;
mod window;

use serde::{Deserialize, Serialize};

use super::charge::{MAX_AMOUNT, Meter};
use crate::time::Micros;
use bucket::Bucket;
use log::Log;
use mark::Mark;
use window::{Style, Window};

/// Debt stops here, well inside the range in which doubles count exactly.
const MAX_USED: u64 = 4 * MAX_AMOUNT;

/// What is stored under a key. Each meter gives the numbers its own meaning, and reads all
/// zeros as nothing used.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub numbers: [u64; 3],
    pub slices: Vec<Slice>,
}

/// Amounts that came close together, under the time of the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    pub at: Micros,
    pub count: u64,
}

/// A record as its meter sees it at one moment.
pub trait Count {
    fn used(&self) -> u64;
    /// What is used in the period that holds an earlier time.
    fn used_at(&mut self, _at: Micros) -> u64 {
        self.used()
    }
    fn add(&mut self, amount: u64);
    /// Returns an amount, newest use first.
    fn refund(&mut self, amount: u64);
    /// Adds to what was counted at an earlier time.
    fn top_up(&mut self, amount: u64, _at: Micros) {
        self.add(amount);
    }
    /// Returns what was counted at an earlier time.
    fn take_back(&mut self, amount: u64, _at: Micros) {
        self.refund(amount);
    }
    /// How long until no more than `target` is used, if nothing is added.
    fn time_until(&self, target: u64) -> Micros;
    /// From when on the record says no more than a blank one.
    fn expiry(&self) -> Micros;
    fn previous(&self) -> u64 {
        0
    }
}

impl Meter {
    /// Brings the record up to `now` and lends it as a count.
    pub(super) fn with<T>(
        self,
        record: &mut Record,
        now: Micros,
        work: impl FnOnce(&mut dyn Count) -> T,
    ) -> T {
        let aligned = |length: Micros| {
            let start = now - now % length.max(1);
            start..start + length
        };
        match self {
            Self::Bucket { count, period } => work(&mut Bucket::at(record, now, count, period)),
            Self::Fixed { length } => {
                work(&mut Window::at(record, now, aligned(length), Style::Fixed))
            }
            Self::Weighted { length } => work(&mut Window::at(
                record,
                now,
                aligned(length),
                Style::Weighted,
            )),
            Self::Calendar { bounds } => work(&mut Window::at(
                record,
                now,
                window::period(bounds, now),
                Style::Calendar,
            )),
            Self::Sliding { length } => work(&mut Log::at(record, now, length, 0)),
            Self::Slots { hold } => work(&mut Log::at(record, now, hold, log::EXACT_HOLDERS)),
            Self::Mark { length } => work(&mut Mark::at(record, now, length)),
        }
    }

    pub(super) fn has_slices(self) -> bool {
        matches!(self, Self::Sliding { .. } | Self::Slots { .. })
    }
}

fn capped_sum(used: u64, amount: u64) -> u64 {
    used.saturating_add(amount).min(MAX_USED)
}

/// An exact product, and a microsecond to add to a wait if doubles would round that product: the
/// meters, which count in doubles, may then be that much slower.
fn product(a: u64, b: u64) -> (u128, Micros) {
    let product = u128::from(a) * u128::from(b);
    (product, Micros::from(product >> 53 != 0))
}

fn narrow(wide: u128) -> u64 {
    u64::try_from(wide).unwrap_or(u64::MAX)
}
