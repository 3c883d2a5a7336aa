//! How much a limit allows, and how plans and tenants change that.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::quantity::{Count, Pace, Period, Share, UNLIMITED, parse_count};
use super::read::{Scalar, ScalarOrMap};
use crate::time::{DAY, HOUR, MILLISECOND, MINUTE, Micros, SECOND};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowance {
    pub count: u64,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Rate {
        period: Micros,
        burst: u64,
    },
    Window {
        length: Micros,
        style: WindowStyle,
    },
    /// The overage is a count, or hundredths of a percent of the quota.
    Quota {
        cycle: Cycle,
        overage: u64,
        overage_share: u32,
    },
    Concurrent {
        hold: Micros,
    },
    /// Sheds by a figure that the service reports.
    Utilisation,
    Deny,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WindowStyle {
    #[default]
    Sliding,
    Fixed,
    Weighted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cycle {
    Day,
    Week,
    Month,
    Year,
    Rolling(Micros),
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

impl Allowance {
    pub fn is_unlimited(&self) -> bool {
        self.count == UNLIMITED
    }

    /// The most that can be used at once without delay or overage.
    pub fn size(&self) -> u64 {
        match self.kind {
            Kind::Rate { burst, .. } if self.count > 0 => burst,
            _ => self.count,
        }
    }

    /// The size and the overage on top of it.
    pub fn ceiling(&self) -> u64 {
        (self.size() + self.overage()).min(UNLIMITED)
    }

    pub fn overage(&self) -> u64 {
        match self.kind {
            Kind::Quota {
                overage,
                overage_share,
                ..
            } => overage.max(Share(overage_share).of(self.count)),
            _ => 0,
        }
    }

    /// The ceiling for a call that may be delayed this long: a bucket drains meanwhile.
    pub fn ceiling_with_delay(&self, delay: Micros) -> u64 {
        let drained = match self.kind {
            Kind::Rate { period, .. } if delay > 0 => {
                u128::from(delay) * u128::from(self.count) / u128::from(period.max(1))
            }
            _ => 0,
        };
        (u128::from(self.ceiling()) + drained).min(u128::from(UNLIMITED)) as u64
    }

    /// The period that `count` is for. A month is taken as 30 days and a year as 365.
    pub fn period(&self) -> Option<Micros> {
        match self.kind {
            Kind::Rate { period: length, .. } | Kind::Window { length, .. } => Some(length),
            Kind::Quota { cycle, .. } => Some(match cycle {
                Cycle::Day => DAY,
                Cycle::Week => 7 * DAY,
                Cycle::Month => 30 * DAY,
                Cycle::Year => 365 * DAY,
                Cycle::Rolling(length) => length,
            }),
            Kind::Concurrent { .. } | Kind::Utilisation | Kind::Deny => None,
        }
    }

    /// The policy key that sets the count.
    pub fn key(&self) -> &'static str {
        match self.kind {
            Kind::Rate { .. } => "rate",
            Kind::Window { .. } => "window",
            Kind::Quota { .. } => "quota",
            Kind::Concurrent { .. } => "concurrent",
            Kind::Utilisation => "utilisation",
            Kind::Deny => "deny",
        }
    }

    pub fn adjusted(mut self, change: &Adjustment) -> Result<Self, String> {
        let key = self.key();
        let misplaced =
            |other: &str| Err(format!("this is a `{key}` limit, so it takes no `{other}`"));
        if let Some(other) = change.key.filter(|other| *other != key) {
            return misplaced(other);
        }
        if let Some(count) = change.count {
            self.count = count;
            match (&mut self.kind, change.period) {
                (Kind::Rate { period, burst }, Some(new)) => {
                    (*period, *burst) = (new.length()?, count)
                }
                (Kind::Window { length, .. }, Some(new)) => *length = new.length()?,
                (Kind::Quota { cycle, .. }, Some(new)) => *cycle = new.cycle()?,
                (_, None) if count == UNLIMITED => {}
                (Kind::Concurrent { .. }, None) => {}
                (Kind::Concurrent { .. }, Some(_)) => {
                    return Err("a `concurrent` limit has no period".into());
                }
                (Kind::Utilisation | Kind::Deny, _) => {
                    return Err(format!("a `{key}` limit can only be made `unlimited`"));
                }
                (_, None) => {
                    return Err(format!(
                        "a `{key}` limit needs a period, as in `{count}/day`"
                    ));
                }
            }
        }
        match (&mut self.kind, change.burst) {
            (Kind::Rate { .. }, Some(0)) => {
                return Err("a `burst` of 0 lets nothing pass; the least is 1".into());
            }
            (Kind::Rate { burst, .. }, Some(new)) => *burst = new,
            (_, Some(_)) => return misplaced("burst"),
            (_, None) => {}
        }
        match (&mut self.kind, change.overage) {
            (
                Kind::Quota {
                    overage,
                    overage_share,
                    ..
                },
                Some(new),
            ) => {
                (*overage, *overage_share) = match new {
                    Overage::Count(count) => (count, 0),
                    Overage::Share(share) => (0, share.0),
                };
            }
            (_, Some(_)) => return misplaced("overage"),
            (_, None) => {}
        }
        Ok(self)
    }
}

/// As it would be written in a policy.
impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.kind, self.period()) {
            _ if self.is_unlimited() => return f.write_str("unlimited"),
            (Kind::Utilisation | Kind::Deny, _) => return f.write_str(self.key()),
            (_, None) => return write!(f, "{} at once", self.count),
            (
                Kind::Quota {
                    cycle: Cycle::Day, ..
                },
                _,
            ) => write!(f, "{}/day", self.count)?,
            (
                Kind::Quota {
                    cycle: Cycle::Week, ..
                },
                _,
            ) => write!(f, "{}/week", self.count)?,
            (
                Kind::Quota {
                    cycle: Cycle::Month,
                    ..
                },
                _,
            ) => write!(f, "{}/month", self.count)?,
            (
                Kind::Quota {
                    cycle: Cycle::Year, ..
                },
                _,
            ) => write!(f, "{}/year", self.count)?,
            (_, Some(period)) => {
                let units = [(DAY, "d"), (HOUR, "h"), (MINUTE, "min"), (SECOND, "s")];
                let (unit, name) = units
                    .into_iter()
                    .find(|(unit, _)| period % unit == 0)
                    .unwrap_or((MILLISECOND, "ms"));
                match period / unit {
                    1 if unit != DAY => write!(f, "{}/{name}", self.count)?,
                    times => write!(f, "{}/{times}{name}", self.count)?,
                }
            }
        }
        match self.kind {
            Kind::Rate { burst, .. } if burst != self.count => write!(f, ", burst {burst}"),
            _ if self.overage() == UNLIMITED => f.write_str(", overage unlimited"),
            _ if self.overage() > 0 => write!(f, ", overage {}", self.overage()),
            _ => Ok(()),
        }
    }
}

/// Spelt out, the type would make serde borrow from the input.
type PolicyKey = &'static str;

/// New figures for a limit: `unlimited`, `1000/s`, `20`, or a map with the limit's own keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "ScalarOrMap<Figures>")]
pub struct Adjustment {
    key: Option<PolicyKey>,
    count: Option<u64>,
    period: Option<Period>,
    burst: Option<u64>,
    overage: Option<Overage>,
}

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

impl TryFrom<ScalarOrMap<Figures>> for Adjustment {
    type Error = String;

    fn try_from(written: ScalarOrMap<Figures>) -> Result<Self, String> {
        let paced = |pace: Pace| (pace.count, Some(pace.period));
        let figures = match written {
            ScalarOrMap::Map(figures) => figures,
            ScalarOrMap::Scalar(text) => {
                let (count, period) = match text.trim() {
                    "unlimited" => (UNLIMITED, None),
                    pace if pace.contains(['/', ' ']) => paced(pace.parse()?),
                    count => (parse_count(count)?, None),
                };
                return Ok(Self {
                    count: Some(count),
                    period,
                    ..Self::default()
                });
            }
        };
        let sizes = [
            ("rate", figures.rate.map(paced)),
            ("window", figures.window.map(paced)),
            ("quota", figures.quota.map(paced)),
            (
                "concurrent",
                figures.concurrent.map(|count| (count.0, None)),
            ),
        ];
        let mut change = Self {
            burst: figures.burst.map(|count| count.0),
            overage: figures.overage,
            ..Self::default()
        };
        for (key, size) in sizes {
            let Some((count, period)) = size else {
                continue;
            };
            if let Some(first) = change.key.replace(key) {
                return Err(format!(
                    "a limit is either `{first}` or `{key}`; write two limits for both"
                ));
            }
            (change.count, change.period) = (Some(count), period);
        }
        Ok(change)
    }
}
