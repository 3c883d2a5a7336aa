//! Estimates that the fallback admitted, and that Redis may never have counted: their check was
//! lost on the way, or their debt was dropped.
//!
//! Their finishes still come, and return what was not used. Taking that out of Redis's count would
//! erase other calls' use. A finish names the time of its check, so it is enough to remember when
//! such estimates were admitted.

use std::ops::RangeInclusive;

use foldhash::HashMap;

use crate::store::key::Key;
use crate::time::{EstimatedTime, HOUR, Micros, StoreTime};

/// How long the finishes are waited for.
const LIFE: Micros = HOUR;
/// Beyond this many spans for one key, a new one is joined to the last.
const MAX_SPANS: usize = 16;

pub struct Unconfirmed {
    spans: HashMap<Key, Vec<RangeInclusive<StoreTime>>>,
    max_keys: usize,
}

impl Unconfirmed {
    pub fn new(max_keys: usize) -> Self {
        Self {
            spans: HashMap::default(),
            max_keys,
        }
    }

    /// Notes that what was admitted on this key from `first` to `last` is unconfirmed.
    pub fn add(&mut self, key: Key, mut first: StoreTime, mut last: StoreTime) {
        if self.spans.len() >= self.max_keys && !self.spans.contains_key(&key) {
            return;
        }
        let spans = self.spans.entry(key).or_default();
        if spans.len() == MAX_SPANS
            && let Some(joined) = spans.pop()
        {
            first = first.min(*joined.start());
            last = last.max(*joined.end());
        }
        spans.push(first..=last);
    }

    pub fn contains(&self, key: Key, admitted_at: StoreTime) -> bool {
        let mut spans = self.spans.get(&key).into_iter().flatten();
        spans.any(|span| span.contains(&admitted_at))
    }

    pub fn forget_old(&mut self, now: EstimatedTime) {
        self.spans.retain(|_, spans| {
            spans.retain(|span| now.unix().since(span.end().unix()) < LIFE);
            !spans.is_empty()
        });
    }
}
