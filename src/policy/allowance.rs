//! How much a limit allows, and how an adjustment changes that.
//!
//! Tickets hold an [`Allowance`] in postcard's encoding, which has no names. So the order of the
//! fields and variants here must stay as it is.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::adjustment::{Adjustment, Overage};
use super::period::{Cycle, Period};
use super::quantity::{Share, UNLIMITED, at_most_unlimited};
use crate::time::{DAY, HOUR, MILLISECOND, MINUTE, Micros, SECOND};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowance {
    pub count: u64,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// A bucket that holds `burst`, and refills by the count in each period.
    Rate { period: Micros, burst: u64 },
    /// The count in any stretch of this length.
    Window { length: Micros, style: WindowStyle },
    /// The count in each cycle. It may be overdrawn by `overage`, or by `overage_share` hundredths
    /// of a percent. At most one of the two is set.
    Quota {
        cycle: Cycle,
        overage: u64,
        overage_share: u32,
    },
    /// The count is of calls in flight. A slot that is not returned lapses after `hold`.
    Concurrent { hold: Micros },
    /// Sheds by a figure that the service reports.
    Utilisation,
    /// Refuses every call.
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

impl Allowance {
    pub fn is_unlimited(&self) -> bool {
        self.count == UNLIMITED
    }

    /// The most that can be used at once, without delay or overage.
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

    /// How far a quota may be overdrawn. For other kinds it is 0.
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

    /// The ceiling for a call that may be delayed this long, while a bucket goes on refilling.
    pub fn ceiling_with_delay(&self, delay: Micros) -> u64 {
        let refill = match self.kind {
            Kind::Rate { period, .. } if delay > 0 => {
                u128::from(delay) * u128::from(self.count) / u128::from(period.max(1))
            }
            _ => 0,
        };
        at_most_unlimited(u128::from(self.ceiling()) + refill)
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

    /// The policy key that makes a limit of this kind.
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

    /// This allowance with new figures. It is an error if they do not suit its kind.
    pub fn adjusted(mut self, adjustment: &Adjustment) -> Result<Self, String> {
        if let Some(key) = adjustment.key
            && key != self.key()
        {
            return Err(self.takes_no(key));
        }
        if let Some(count) = adjustment.count {
            self.set_count(count, adjustment.period)?;
        }
        if let Some(burst) = adjustment.burst {
            self.set_burst(burst)?;
        }
        if let Some(overage) = adjustment.overage {
            self.set_overage(overage)?;
        }
        Ok(self)
    }

    fn set_count(&mut self, count: u64, new_period: Option<Period>) -> Result<(), String> {
        let key = self.key();
        self.count = count;
        match (&mut self.kind, new_period) {
            (Kind::Rate { period, burst }, Some(new_period)) => {
                *period = new_period.length()?;
                *burst = count;
            }
            (Kind::Window { length, .. }, Some(new_period)) => *length = new_period.length()?,
            (Kind::Quota { cycle, .. }, Some(new_period)) => *cycle = new_period.cycle()?,
            (_, None) if count == UNLIMITED => {}
            (Kind::Concurrent { .. }, None) => {}
            (Kind::Concurrent { .. }, Some(_)) => {
                return Err("a `concurrent` limit has no period".into());
            }
            (Kind::Utilisation | Kind::Deny, _) => {
                return Err(format!("a `{key}` limit can only be made `unlimited`"));
            }
            (Kind::Rate { .. } | Kind::Window { .. } | Kind::Quota { .. }, None) => {
                return Err(format!(
                    "a `{key}` limit needs a period, as in `{count}/day`"
                ));
            }
        }
        Ok(())
    }

    fn set_burst(&mut self, new_burst: u64) -> Result<(), String> {
        let Kind::Rate { burst, .. } = &mut self.kind else {
            return Err(self.takes_no("burst"));
        };
        if new_burst == 0 {
            return Err("a `burst` of 0 lets nothing pass; the least is 1".into());
        }
        *burst = new_burst;
        Ok(())
    }

    fn set_overage(&mut self, overage: Overage) -> Result<(), String> {
        let Kind::Quota { cycle, .. } = self.kind else {
            return Err(self.takes_no("overage"));
        };
        self.kind = match overage {
            Overage::Count(count) => Kind::Quota {
                cycle,
                overage: count,
                overage_share: 0,
            },
            Overage::Share(share) => Kind::Quota {
                cycle,
                overage: 0,
                overage_share: share.0,
            },
        };
        Ok(())
    }

    fn takes_no(&self, key: &str) -> String {
        format!("this is a `{}` limit, so it takes no `{key}`", self.key())
    }
}

/// Writes it as a policy would.
impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_unlimited() {
            return f.write_str("unlimited");
        }
        let count = self.count;
        match self.kind {
            Kind::Rate { period, burst } => {
                write!(f, "{count}/{}", length_text(period))?;
                if burst != count {
                    write!(f, ", burst {burst}")?;
                }
                Ok(())
            }
            Kind::Window { length, .. } => write!(f, "{count}/{}", length_text(length)),
            Kind::Quota { cycle, .. } => {
                write!(f, "{count}/{}", cycle_text(cycle))?;
                match self.overage() {
                    0 => Ok(()),
                    UNLIMITED => f.write_str(", overage unlimited"),
                    overage => write!(f, ", overage {overage}"),
                }
            }
            Kind::Concurrent { .. } => write!(f, "{count} at once"),
            Kind::Utilisation | Kind::Deny => f.write_str(self.key()),
        }
    }
}

fn cycle_text(cycle: Cycle) -> String {
    match cycle {
        Cycle::Day => "day".into(),
        Cycle::Week => "week".into(),
        Cycle::Month => "month".into(),
        Cycle::Year => "year".into(),
        Cycle::Rolling(length) => length_text(length),
    }
}

/// A length in the largest unit that divides it.
fn length_text(length: Micros) -> String {
    let units = [(DAY, "d"), (HOUR, "h"), (MINUTE, "min"), (SECOND, "s")];
    let (unit, name) = units
        .into_iter()
        .find(|(unit, _)| length.is_multiple_of(*unit))
        .unwrap_or((MILLISECOND, "ms"));
    match length / unit {
        // A bare `d` would mean the calendar day.
        1 if unit != DAY => name.to_owned(),
        times => format!("{times}{name}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const RATE: Kind = Kind::Rate {
        period: SECOND,
        burst: 20,
    };
    const QUOTA: Kind = Kind::Quota {
        cycle: Cycle::Month,
        overage: 5,
        overage_share: 0,
    };

    fn adjusted(kind: Kind, figures: serde_json::Value) -> Result<String, String> {
        let adjustment = Adjustment::deserialize(figures).unwrap();
        let allowance = Allowance { count: 10, kind }.adjusted(&adjustment)?;
        Ok(allowance.to_string())
    }

    #[test]
    fn an_adjustment_changes_what_it_names() {
        let cases = [
            (RATE, json!("50/min"), "50/min"),
            (RATE, json!({ "burst": 30 }), "10/s, burst 30"),
            (RATE, json!("unlimited"), "unlimited"),
            (QUOTA, json!("100/1d"), "100/1d, overage 5"),
            (QUOTA, json!({ "overage": "20%" }), "10/month, overage 2"),
            (Kind::Concurrent { hold: SECOND }, json!(3), "3 at once"),
        ];
        for (kind, figures, expected) in cases {
            assert_eq!(adjusted(kind, figures).unwrap(), expected);
        }
    }

    #[test]
    fn an_adjustment_must_suit_the_kind() {
        let cases = [
            (RATE, json!({ "quota": "5/day" }), "takes no `quota`"),
            (RATE, json!({ "overage": 5 }), "takes no `overage`"),
            (RATE, json!(5), "needs a period"),
            (QUOTA, json!("5/m"), "a minute or a month"),
            (Kind::Deny, json!("5/s"), "only be made `unlimited`"),
        ];
        for (kind, figures, cause) in cases {
            let error = adjusted(kind, figures).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
