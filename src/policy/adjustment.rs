//! New figures for a limit, as a plan, a tenant or an override gives them.

use serde::Deserialize;

use super::period::Period;
use super::quantity::{Count, Pace, Share, UNLIMITED, parse_count};
use super::read::{Scalar, ScalarOrMap};

/// It is written as `unlimited`, `1000/s` or `20`, or as a map with the limit's own keys. What it
/// leaves out stays as the limit has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "ScalarOrMap<Figures>")]
pub struct Adjustment {
    /// The key that gave the count, if it was written as a map. It must be the limit's own.
    pub(super) key: Option<PolicyKey>,
    pub(super) count: Option<u64>,
    pub(super) period: Option<Period>,
    pub(super) burst: Option<u64>,
    pub(super) overage: Option<Overage>,
}

/// serde takes any field that is written as `&str` to borrow from its input. This name hides that.
type PolicyKey = &'static str;

/// The keys of a limit that an adjustment may have.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Figures {
    pub rate: Option<Pace>,
    pub window: Option<Pace>,
    pub quota: Option<Pace>,
    pub concurrent: Option<Count>,
    pub burst: Option<Count>,
    pub overage: Option<Overage>,
}

/// How far a quota may be overdrawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Scalar")]
pub enum Overage {
    Count(u64),
    Share(Share),
}

impl TryFrom<Scalar> for Overage {
    type Error = String;

    fn try_from(text: Scalar) -> Result<Self, String> {
        match text.trim() {
            "unlimited" => Ok(Self::Count(UNLIMITED)),
            share if share.ends_with('%') => share.parse().map(Self::Share),
            count => parse_count(count).map(Self::Count),
        }
    }
}

impl Adjustment {
    pub(super) fn of_figures(figures: Figures) -> Result<Self, String> {
        let mut adjustment = Self {
            burst: figures.burst.map(|count| count.0),
            overage: figures.overage,
            ..Self::default()
        };
        let paces = [
            ("rate", figures.rate),
            ("window", figures.window),
            ("quota", figures.quota),
        ];
        for (key, pace) in paces {
            if let Some(pace) = pace {
                adjustment.set_key(key)?;
                adjustment.set_pace(pace);
            }
        }
        if let Some(count) = figures.concurrent {
            adjustment.set_key("concurrent")?;
            adjustment.count = Some(count.0);
        }
        Ok(adjustment)
    }

    fn of_text(text: &str) -> Result<Self, String> {
        let mut adjustment = Self::default();
        match text.trim() {
            "unlimited" => adjustment.count = Some(UNLIMITED),
            pace if pace.contains(['/', ' ']) => adjustment.set_pace(pace.parse()?),
            count => adjustment.count = Some(parse_count(count)?),
        }
        Ok(adjustment)
    }

    fn set_key(&mut self, key: PolicyKey) -> Result<(), String> {
        match self.key.replace(key) {
            Some(first) => Err(format!(
                "a limit is either `{first}` or `{key}`; write two limits for both"
            )),
            None => Ok(()),
        }
    }

    fn set_pace(&mut self, pace: Pace) {
        self.count = Some(pace.count);
        self.period = Some(pace.period);
    }
}

impl TryFrom<ScalarOrMap<Figures>> for Adjustment {
    type Error = String;

    fn try_from(raw: ScalarOrMap<Figures>) -> Result<Self, String> {
        match raw {
            ScalarOrMap::Scalar(text) => Self::of_text(&text),
            ScalarOrMap::Map(figures) => Self::of_figures(figures),
        }
    }
}
