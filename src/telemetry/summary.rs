//! Tables of callers and decisions, which can be added up over time and across replicas.
//!
//! Replicas share these rows as JSON through the store, so their names are part of the stored format.

use std::cmp::Reverse;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// How many rows of each topic are kept or shared.
const LEADERS: usize = 200;

/// The table that a row belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Topic {
    /// All calls. The subject is the caller.
    Calls,
    /// Refused calls. The subject is the caller, and the detail is the limit.
    Refused,
    /// As `Refused`, for calls that an observed limit would have refused.
    WouldRefuse,
    /// As `Refused`, but only for named tenants that met a limit of their own.
    RefusedTenant,
    /// All calls. The subject is the route, and the detail is the result.
    Decisions,
    /// The highest utilisation that a call met, and not a count. The subject is the limit.
    Utilisation,
}

impl Topic {
    const ALL: [Self; 6] = [
        Self::Calls,
        Self::Refused,
        Self::WouldRefuse,
        Self::RefusedTenant,
        Self::Decisions,
        Self::Utilisation,
    ];
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Row {
    pub topic: Topic,
    pub domain: String,
    pub subject: String,
    pub detail: String,
}

#[derive(Clone, Default)]
pub struct Summary(HashMap<Row, u64>);

impl Summary {
    pub fn add(&mut self, rows: impl IntoIterator<Item = (Row, u64)>) {
        for (row, value) in rows {
            let is_count = row.topic != Topic::Utilisation;
            let total = self.0.entry(row).or_default();
            *total = if is_count {
                total.saturating_add(value)
            } else {
                value.max(*total)
            };
        }
    }

    /// The rows of one topic, largest first.
    pub fn of(&self, topic: Topic) -> Vec<(&Row, u64)> {
        let mut rows = Vec::new();
        for (row, &value) in &self.0 {
            if row.topic == topic {
                rows.push((row, value));
            }
        }
        rows.sort_unstable_by_key(|&(row, value)| (Reverse(value), row));
        rows
    }

    /// The largest rows of each topic. Keeping only these bounds the memory that callers can take.
    pub fn leaders(&self) -> Vec<(Row, u64)> {
        let mut leaders = Vec::new();
        for topic in Topic::ALL {
            for (row, value) in self.of(topic).into_iter().take(LEADERS) {
                leaders.push((row.clone(), value));
            }
        }
        leaders
    }

    /// For each domain, the busiest caller's share of its calls.
    pub fn top_shares(&self) -> HashMap<&str, f64> {
        let mut totals = HashMap::<&str, u64>::default();
        for (row, calls) in self.of(Topic::Decisions) {
            *totals.entry(&row.domain).or_default() += calls;
        }
        let mut shares = HashMap::default();
        // The callers come largest first, so the first of each domain is its busiest.
        for (row, calls) in self.of(Topic::Calls) {
            let total = totals.get(&*row.domain).copied().unwrap_or(0);
            let share = calls as f64 / total.max(calls).max(1) as f64;
            shares.entry(&*row.domain).or_insert(share);
        }
        shares
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(topic: Topic, subject: &str) -> Row {
        Row {
            topic,
            domain: "api".into(),
            subject: subject.into(),
            detail: String::new(),
        }
    }

    #[test]
    fn counts_add_up_and_utilisation_keeps_its_peak() {
        let mut summary = Summary::default();
        for value in [7, 3] {
            summary.add([(row(Topic::Calls, "a"), value)]);
            summary.add([(row(Topic::Utilisation, "cpu"), value)]);
        }
        assert_eq!(summary.of(Topic::Calls)[0].1, 10);
        assert_eq!(summary.of(Topic::Utilisation)[0].1, 7);
    }

    #[test]
    fn the_leaders_are_the_largest_of_each_topic() {
        let mut summary = Summary::default();
        summary.add((1..=1000).map(|calls| (row(Topic::Calls, &calls.to_string()), calls)));
        summary.add([(row(Topic::Refused, "rare"), 1)]);
        let leaders = summary.leaders();
        assert_eq!(leaders.len(), LEADERS + 1);
        assert_eq!(leaders[0].1, 1000);
        assert_eq!(leaders[LEADERS].0.subject, "rare");
    }

    #[test]
    fn the_top_share_is_the_busiest_callers() {
        let mut summary = Summary::default();
        summary.add([
            (row(Topic::Calls, "a"), 1),
            (row(Topic::Calls, "b"), 3),
            (row(Topic::Decisions, "search"), 4),
        ]);
        assert_eq!(summary.top_shares()["api"], 0.75);
    }
}
