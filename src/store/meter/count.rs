//! What all meters have in common.

use serde::{Deserialize, Serialize};

use crate::store::format::MAX_AMOUNT;
use crate::time::{Micros, UnixTime};

/// Debt stops here, well inside the range in which doubles count exactly.
pub const MAX_USED: u64 = 4 * MAX_AMOUNT;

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
    pub at: u64,
    pub count: u64,
}

/// A record as its meter sees it at one moment. The default methods suit a meter that does not
/// remember when its amounts came.
pub trait Count {
    fn used(&self) -> u64;

    fn add(&mut self, amount: u64);

    /// Returns an amount, newest use first.
    fn refund(&mut self, amount: u64);

    /// How long until no more than `target` is used, if nothing is added.
    fn time_until(&self, target: u64) -> Micros;

    /// From when on the record says no more than a blank one, and can be dropped.
    fn expiry(&self) -> UnixTime;

    /// Whether use at an earlier time is still enforced or billed.
    fn still_counts(&self, _at: UnixTime) -> bool {
        true
    }

    /// What is used in the period that holds an earlier time.
    fn used_at(&mut self, _at: UnixTime) -> u64 {
        self.used()
    }

    /// Adds to what was counted at an earlier time, if the record still holds that.
    fn add_at(&mut self, amount: u64, _at: UnixTime) {
        self.add(amount);
    }

    /// Returns what was counted at an earlier time, if the record still holds that.
    fn take_back(&mut self, amount: u64, _at: UnixTime) {
        self.refund(amount);
    }

    /// What was counted in the period before this one.
    fn previous(&self) -> u64 {
        0
    }
}

pub fn capped_sum(used: u64, amount: u64) -> u64 {
    used.saturating_add(amount).min(MAX_USED)
}

/// An exact product, and a microsecond to add to a wait if doubles would round that product. The
/// meters count in doubles, as Lua does, and may then be that much slower than the exact figure.
pub fn product(a: u64, b: u64) -> (u128, Micros) {
    let product = u128::from(a) * u128::from(b);
    let is_rounded = product >> f64::MANTISSA_DIGITS != 0;
    (product, Micros::from(is_rounded))
}

pub fn saturate(wide: u128) -> u64 {
    u64::try_from(wide).unwrap_or(u64::MAX)
}
