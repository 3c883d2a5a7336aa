//! Domains in envoyproxy/ratelimit's dialect: a tree that each descriptor walks by itself.

#[path = "compile.rs"]
mod compile;

use foldhash::HashMap;
use serde_json::{Map, Value};

pub(super) use compile::{RawTree, add};

use super::domain::{ByName, OnFailure};
use super::prefixes::Prefixes;
use crate::time::{DAY, HOUR, MINUTE, Micros, SECOND};

/// What envoyproxy/ratelimit sets through its environment, for all such domains.
#[derive(Clone, Debug)]
pub struct TreeSettings {
    /// Calls pass, whatever their statuses say.
    pub shadow_mode: bool,
    /// Every descriptor is in quota mode.
    pub quota_mode: bool,
    /// A refused call uses up nothing.
    pub stop_increment: bool,
    pub merge_domains: bool,
    pub calendar_months: bool,
    pub dynamic_metadata: bool,
    /// The names of the headers for the limit, what remains, and the reset.
    pub headers: Option<[String; 3]>,
    pub near_limit_ratio: f32,
    /// None answers with an error, which leaves the decision to Envoy.
    pub on_failure: Option<OnFailure>,
}

impl Default for TreeSettings {
    fn default() -> Self {
        Self {
            shadow_mode: false,
            quota_mode: false,
            stop_increment: false,
            merge_domains: false,
            calendar_months: false,
            dynamic_metadata: false,
            headers: None,
            near_limit_ratio: 0.8,
            on_failure: None,
        }
    }
}

#[derive(Debug, Default)]
pub struct Tree {
    /// Its place among the policy's trees.
    pub index: usize,
    pub name: String,
    pub rules: Vec<Rule>,
    root: Node,
}

#[derive(Debug, Default)]
pub struct Node {
    /// As written: a value, a pattern, or nothing for any value.
    pub value: String,
    /// The parts of a pattern between its stars.
    parts: Vec<Vec<u8>>,
    /// All values that match the pattern share one count.
    pub shares: bool,
    pub value_to_metric: bool,
    /// Its place in the tree's rules.
    rule: Option<usize>,
    children: HashMap<Vec<u8>, Branches>,
}

/// The children that have one key.
#[derive(Debug, Default)]
struct Branches {
    /// In the order of the file.
    by_value: ByName<Node>,
    /// The places of the patterns, under what precedes their first star.
    patterns: Prefixes,
}

#[derive(Debug)]
pub struct Rule {
    pub index: usize,
    /// The domain, and `key` or `key_value` for each level, joined by dots.
    pub path: String,
    /// None is unlimited.
    pub pace: Option<TreePace>,
    pub name: String,
    pub replaces: Vec<String>,
    pub shadow_mode: bool,
    pub quota_mode: bool,
    pub detailed_metric: bool,
    /// Whether a caller's values go into the name of its metrics.
    pub names_values: bool,
    pub metadata: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreePace {
    pub requests: u32,
    pub unit: TimeUnit,
    pub multiplier: Option<u32>,
}

/// Numbered as in Envoy's protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    Second = 1,
    Minute = 2,
    Hour = 3,
    Day = 4,
    Month = 5,
    Year = 6,
    Week = 7,
}

impl TimeUnit {
    /// Longest first.
    pub const ALL: [Self; 7] = [
        Self::Year,
        Self::Month,
        Self::Week,
        Self::Day,
        Self::Hour,
        Self::Minute,
        Self::Second,
    ];

    pub fn numbered(number: i32) -> Option<Self> {
        Self::ALL.into_iter().find(|unit| *unit as i32 == number)
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_uppercase()
    }

    pub fn length(self) -> Micros {
        match self {
            Self::Second => SECOND,
            Self::Minute => MINUTE,
            Self::Hour => HOUR,
            Self::Day => DAY,
            Self::Week => 7 * DAY,
            Self::Month => 30 * DAY,
            Self::Year => 365 * DAY,
        }
    }
}

impl TreePace {
    pub fn length(self) -> Micros {
        self.unit
            .length()
            .saturating_mul(self.multiplier.unwrap_or(1).max(1).into())
            .min(36_500 * DAY)
    }
}

impl Tree {
    pub(super) fn numbered(index: usize) -> Self {
        Self {
            index,
            ..Self::default()
        }
    }

    /// The rule of the node that the last entry reaches. `visit` sees each node on the way.
    pub fn walk<'t, 'e>(
        &'t self,
        entries: impl Iterator<Item = (&'e [u8], &'e [u8])>,
        mut visit: impl FnMut(&'e [u8], &'e [u8], &'t Node),
    ) -> Option<&'t Rule> {
        let mut node = &self.root;
        for (key, value) in entries {
            node = node.children.get(key)?.choose(value)?;
            visit(key, value, node);
        }
        self.rules.get(node.rule?)
    }

    /// One line for each rule, as `/rlconfig` has it.
    pub fn describe(&self) -> impl Iterator<Item = String> {
        self.rules.iter().map(|Rule { path, pace, shadow_mode, quota_mode, .. }| {
            let (unit, requests) = pace.map_or(("UNKNOWN".into(), 0), |pace| (pace.unit.name(), pace.requests));
            format!("{path}: unit={unit} requests_per_unit={requests}, shadow_mode: {shadow_mode}, quota_mode: {quota_mode}\n")
        })
    }
}

impl Branches {
    /// The exact value, else the first pattern that matches, else the bare key. No other is tried.
    fn choose(&self, value: &[u8]) -> Option<&Node> {
        let exact = self.by_value.get(value).filter(|_| !value.is_empty());
        let by_pattern = || {
            let matching = self
                .patterns
                .of(value)
                .filter(|place| self.by_value[*place].matches(value));
            matching.min().map(|place| &self.by_value[place])
        };
        exact
            .or_else(by_pattern)
            .or_else(|| self.by_value.get(&b""[..]))
    }
}

impl Node {
    fn matches(&self, value: &[u8]) -> bool {
        let [first, middle @ .., last] = &self.parts[..] else {
            return false;
        };
        let between = value
            .strip_prefix(&first[..])
            .and_then(|rest| rest.strip_suffix(&last[..]));
        let after = |rest: &'_ [u8], part: &Vec<u8>| {
            memchr::memmem::find(rest, part).map(|at| at + part.len())
        };
        between
            .and_then(|between| {
                middle
                    .iter()
                    .try_fold(between, |rest, part| rest.get(after(rest, part)?..))
            })
            .is_some()
    }
}
