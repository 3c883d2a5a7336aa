//! The counts that are kept for each rule.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::compat::decision::Status;

/// One descriptor's hits, split by where they fall on the way to the limit.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Hits {
    total: u64,
    within_limit: u64,
    near_limit: u64,
    over_limit: u64,
    /// Those over the limit of a rule in shadow mode.
    shadowed: u64,
    negative: u64,
}

impl Hits {
    pub fn of(status: &Status, near_limit_ratio: f32) -> Self {
        if status.is_refund {
            return Self {
                negative: status.hits,
                ..Self::default()
            };
        }
        let limit = status.limit();
        let near = (limit as f32 * near_limit_ratio) as u64;
        let before = status.reached.saturating_sub(status.hits);
        let between =
            |low: u64, high: u64| status.reached.min(high).saturating_sub(before.max(low));
        let over_limit = between(limit, u64::MAX);
        Self {
            total: status.hits,
            within_limit: if status.is_over { 0 } else { status.hits },
            near_limit: between(near, limit),
            over_limit,
            shadowed: if status.is_shadow() { over_limit } else { 0 },
            negative: 0,
        }
    }
}

/// The sums of the [`Hits`] under one path.
#[derive(Default)]
pub struct RuleCounts {
    total: AtomicU64,
    within_limit: AtomicU64,
    near_limit: AtomicU64,
    over_limit: AtomicU64,
    shadowed: AtomicU64,
    negative: AtomicU64,
}

impl RuleCounts {
    pub fn add(&self, hits: &Hits) {
        let additions = [
            (&self.total, hits.total),
            (&self.within_limit, hits.within_limit),
            (&self.near_limit, hits.near_limit),
            (&self.over_limit, hits.over_limit),
            (&self.shadowed, hits.shadowed),
            (&self.negative, hits.negative),
        ];
        for (count, amount) in additions {
            if amount > 0 {
                count.fetch_add(amount, Ordering::Relaxed);
            }
        }
    }

    pub fn by_name(&self) -> [(&'static str, &AtomicU64); 6] {
        [
            ("total_hits", &self.total),
            ("within_limit", &self.within_limit),
            ("near_limit", &self.near_limit),
            ("over_limit", &self.over_limit),
            ("shadow_mode", &self.shadowed),
            ("total_negative_hits", &self.negative),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compat::domain::Rate;
    use crate::protocol::TimeUnit;

    #[test]
    fn hits_that_cross_the_limit_are_split_between_near_and_over() {
        let status = Status {
            rate: Some(Rate {
                requests: 10,
                unit: TimeUnit::Hour,
                multiplier: None,
            }),
            hits: 6,
            reached: 13,
            is_over: true,
            ..Status::default()
        };
        let expected = Hits {
            total: 6,
            near_limit: 2,
            over_limit: 3,
            ..Hits::default()
        };
        assert_eq!(Hits::of(&status, 0.8), expected);
    }
}
