//! A domain in envoyproxy/ratelimit's dialect: a tree that each descriptor of a call walks by
//! itself, one entry a level.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde_json::{Map, Value};

use crate::policy::Prefixes;
use crate::protocol::TimeUnit;
use crate::time::{DAY, Micros};

/// A longer window would overflow the store's arithmetic.
const LONGEST_WINDOW: Micros = 36_500 * DAY;

#[derive(Debug, Default)]
pub struct DescriptorDomain {
    /// Its place among the descriptor domains.
    pub index: usize,
    pub name: String,
    pub rules: Vec<Rule>,
    pub(super) root: Node,
}

#[derive(Debug, Default)]
pub struct Node {
    /// The value as it was written. It is empty where any value matches.
    pub value: String,
    /// The value again, if it has a `*`.
    pub pattern: Option<Pattern>,
    /// All values that match the pattern share one count.
    pub shares_count: bool,
    /// The caller's value at this level goes into the name of the metrics.
    pub value_to_metric: bool,
    /// The place of its rule in the domain's list.
    pub rule: Option<usize>,
    pub children: HashMap<Vec<u8>, Branches>,
}

/// The children of a node that have the same key.
#[derive(Debug, Default)]
pub struct Branches {
    /// They are in the order of the file, which decides between patterns.
    by_value: IndexMap<Vec<u8>, Node, RandomState>,
    /// The places of the patterns in `by_value`, filed under what precedes their first star.
    patterns: Prefixes,
}

/// A value in which each `*` stands for any text.
#[derive(Debug)]
pub struct Pattern {
    prefix: Vec<u8>,
    /// The text between the stars.
    middle: Vec<Vec<u8>>,
    suffix: Vec<u8>,
}

#[derive(Debug)]
pub struct Rule {
    pub index: usize,
    /// The domain, and `key` or `key_value` for each level, joined by dots.
    pub path: String,
    /// None is unlimited.
    pub rate: Option<Rate>,
    pub name: String,
    /// The names of rules that do not apply to a call to which this one applies.
    pub replaces: Vec<String>,
    pub shadow_mode: bool,
    pub quota_mode: bool,
    pub detailed_metric: bool,
    /// Whether any of a caller's values go into the name of its metrics.
    pub metric_has_values: bool,
    pub metadata: Map<String, Value>,
}

/// So many requests in each fixed window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub requests: u32,
    pub unit: TimeUnit,
    pub multiplier: Option<u32>,
}

impl Rate {
    pub fn window(self) -> Micros {
        let units = self.multiplier.unwrap_or(1).max(1);
        let length = self.unit.length().saturating_mul(units.into());
        length.min(LONGEST_WINDOW)
    }
}

impl DescriptorDomain {
    /// Returns the rule of the node that the last entry reaches. `visit` sees each entry's key and
    /// value with the node that it matched.
    pub fn walk<'d, 'e>(
        &'d self,
        entries: impl Iterator<Item = (&'e [u8], &'e [u8])>,
        mut visit: impl FnMut(&'e [u8], &'e [u8], &'d Node),
    ) -> Option<&'d Rule> {
        let mut node = &self.root;
        for (key, value) in entries {
            node = node.children.get(key)?.choose(value)?;
            visit(key, value, node);
        }
        self.rules.get(node.rule?)
    }

    /// One line for each rule, as `/rlconfig` has it.
    pub fn describe(&self) -> impl Iterator<Item = String> {
        self.rules.iter().map(Rule::describe)
    }
}

impl Rule {
    fn describe(&self) -> String {
        let unit = self.rate.map_or("UNKNOWN".into(), |rate| rate.unit.name());
        let requests = self.rate.map_or(0, |rate| rate.requests);
        format!(
            "{}: unit={unit} requests_per_unit={requests}, shadow_mode: {}, quota_mode: {}\n",
            self.path, self.shadow_mode, self.quota_mode
        )
    }
}

impl Branches {
    pub fn contains(&self, value: &str) -> bool {
        self.by_value.contains_key(value.as_bytes())
    }

    pub fn insert(&mut self, node: Node) {
        if let Some(pattern) = &node.pattern {
            let place = self.by_value.len();
            self.patterns.under(&pattern.prefix).push(place);
        }
        self.by_value.insert(node.value.clone().into_bytes(), node);
    }

    /// Picks the exact value, else the first pattern that matches, else the bare key. The walk
    /// never comes back to try another.
    fn choose(&self, value: &[u8]) -> Option<&Node> {
        if !value.is_empty()
            && let Some(exact) = self.by_value.get(value)
        {
            return Some(exact);
        }
        let matches = |place: &usize| {
            let pattern = self.by_value[*place].pattern.as_ref();
            pattern.is_some_and(|pattern| pattern.matches(value))
        };
        match self.patterns.of(value).filter(matches).min() {
            Some(place) => Some(&self.by_value[place]),
            None => self.by_value.get(b"".as_slice()),
        }
    }
}

impl Pattern {
    /// None if the value has no star.
    pub fn parse(value: &str) -> Option<Self> {
        let mut parts = value.split('*').map(Vec::from);
        let prefix = parts.next()?;
        let suffix = parts.next_back()?;
        Some(Self {
            prefix,
            middle: parts.collect(),
            suffix,
        })
    }

    fn matches(&self, value: &[u8]) -> bool {
        let Some(rest) = value.strip_prefix(self.prefix.as_slice()) else {
            return false;
        };
        let Some(mut rest) = rest.strip_suffix(self.suffix.as_slice()) else {
            return false;
        };
        for part in &self.middle {
            let Some(start) = memchr::memmem::find(rest, part) else {
                return false;
            };
            rest = &rest[start + part.len()..];
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text_and_parts_do_not_overlap() {
        let cases = [
            ("*", "", true),
            ("/a*", "/ab", true),
            ("/a*", "/b", false),
            ("a*a", "a", false),
            ("a*a", "aa", true),
            ("/*/x*x", "/c/x-x", true),
            ("/*/x*x", "/c/x", false),
            ("*b*a*", "ab", false),
        ];
        for (pattern, value, expected) in cases {
            let matches = Pattern::parse(pattern).unwrap().matches(value.as_bytes());
            assert_eq!(matches, expected, "{pattern} on {value}");
        }
        assert!(Pattern::parse("plain").is_none());
    }

    #[test]
    fn a_window_is_at_least_one_unit_and_at_most_a_century() {
        let window = |unit, multiplier| {
            let rate = Rate {
                requests: 1,
                unit,
                multiplier,
            };
            rate.window()
        };
        assert_eq!(window(TimeUnit::Day, Some(0)), DAY);
        assert_eq!(window(TimeUnit::Week, Some(2)), 14 * DAY);
        assert_eq!(window(TimeUnit::Year, Some(u32::MAX)), LONGEST_WINDOW);
    }
}
