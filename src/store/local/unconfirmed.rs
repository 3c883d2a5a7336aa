//! Estimates that the fallback admitted, and that Redis may never have counted: their check was
//! lost on the way, or their debt was dropped.
//!
//! Their finishes still come, and return what was not used. Taking that out of Redis's count would
//! erase other calls' use, so returns are first set against what is noted here.

use foldhash::HashMap;

use crate::store::counter::Counter;
use crate::time::{EstimatedTime, HOUR, Micros, StoreTime};

/// How long the finishes are waited for.
const LIFE: Micros = HOUR;

pub struct Unconfirmed {
    /// Each counter's amount, and when it last grew.
    amounts: HashMap<Counter, (u64, StoreTime)>,
    max_counters: usize,
}

impl Unconfirmed {
    pub fn new(max_counters: usize) -> Self {
        Self {
            amounts: HashMap::default(),
            max_counters,
        }
    }

    pub fn add(&mut self, counter: Counter, amount: u64, now: StoreTime) {
        let has_room =
            self.amounts.len() < self.max_counters || self.amounts.contains_key(&counter);
        if amount > 0 && has_room {
            let (total, last) = self.amounts.entry(counter).or_insert((0, now));
            *total = total.saturating_add(amount);
            *last = now;
        }
    }

    /// Sets a returned amount against the counter's, and gives what is left to return to Redis.
    pub fn absorb(&mut self, counter: Counter, returned: u64) -> u64 {
        let Some((total, _)) = self.amounts.get_mut(&counter) else {
            return returned;
        };
        let absorbed = returned.min(*total);
        *total -= absorbed;
        returned - absorbed
    }

    pub fn forget_old(&mut self, now: EstimatedTime) {
        self.amounts
            .retain(|_, (total, last)| *total > 0 && now.unix().since(last.unix()) < LIFE);
    }
}
