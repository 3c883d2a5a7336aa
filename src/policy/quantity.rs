//! Counts, spans, rates and percentages, as people write them.

use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

use super::allowance::Cycle;
use super::read::{Scalar, unknown};
use crate::time::{DAY, HOUR, MILLISECOND, MINUTE, Micros, SECOND};

/// The most that a `RateLimit` header can state. As a count it stands for no limit.
pub const UNLIMITED: u64 = 999_999_999_999_999;

const LONGEST_SPAN: Micros = 3660 * DAY;

/// Spellings, length, and the calendar period that the bare word names.
const UNITS: [(&[&str], Option<Micros>, Option<Cycle>); 8] = [
    (
        &["ms", "millisecond", "milliseconds"],
        Some(MILLISECOND),
        None,
    ),
    (
        &["s", "sec", "secs", "second", "seconds"],
        Some(SECOND),
        None,
    ),
    (
        &["min", "m", "mins", "minute", "minutes"],
        Some(MINUTE),
        None,
    ),
    (&["h", "hr", "hrs", "hour", "hours"], Some(HOUR), None),
    (&["d", "day", "days"], Some(DAY), Some(Cycle::Day)),
    (&["w", "week", "weeks"], Some(7 * DAY), Some(Cycle::Week)),
    (&["month", "months"], None, Some(Cycle::Month)),
    (&["year", "years"], None, Some(Cycle::Year)),
];

macro_rules! read_from_scalar {
    ($($name:ident),*) => {$(
        impl TryFrom<Scalar> for $name {
            type Error = String;

            fn try_from(text: Scalar) -> Result<Self, String> {
                text.parse()
            }
        }
    )*};
}
read_from_scalar!(Count, Span, Pace, Share);

/// A whole number: `1000`, `1_000` or `1,000`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Scalar")]
pub struct Count(pub u64);

impl FromStr for Count {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_count(text).map(Self)
    }
}

pub fn parse_count(text: &str) -> Result<u64, String> {
    let text = text.trim();
    // `1,5` is a decimal in much of the world.
    let grouped = text.split(',').skip(1).all(|group| group.len() == 3) && !text.starts_with("0,");
    let digits: String = text.chars().filter(|c| !matches!(c, '_' | ',')).collect();
    if !grouped || digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(format!("`{text}` is not a whole number of 0 or more"));
    }
    let count = digits.parse().ok().filter(|count| *count <= UNLIMITED);
    count.ok_or_else(|| format!("{text} is more than the most that weir counts, {UNLIMITED}"))
}

/// A length of time: `500ms`, `1.5s`, `5min`, `30d`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Scalar")]
pub struct Span(pub Micros);

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_micros(span.0)
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<Period>()?.length().map(Self)
    }
}

/// What follows the slash of a rate: a length, a calendar period, or a word that can be either.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    length: Option<Micros>,
    cycle: Option<Cycle>,
}

impl Period {
    pub fn length(self) -> Result<Micros, String> {
        self.length.ok_or_else(|| {
            "months and years vary in length; use `quota`, or days such as `30d`".into()
        })
    }

    pub fn cycle(self) -> Result<Cycle, String> {
        self.cycle
            .map_or_else(|| self.length().map(Cycle::Rolling), Ok)
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        if unit.is_empty() {
            return Err(format!(
                "`{text}` needs a unit, as in `30s`, `5min` or `1h`"
            ));
        }
        if unit == "M" {
            return Err("`M` could be a minute or a month; write `min` or `month`".into());
        }
        let unit = unit.to_lowercase();
        let Some((_, length, cycle)) = UNITS
            .iter()
            .find(|(names, ..)| names.contains(&unit.as_str()))
        else {
            return Err(unknown(
                "unit",
                &unit,
                UNITS.iter().flat_map(|(names, ..)| names.iter().copied()),
            ));
        };
        if number.is_empty() {
            return Ok(Self {
                length: *length,
                cycle: *cycle,
            });
        }
        let times: f64 = number
            .trim()
            .parse()
            .map_err(|_| format!("`{text}` is not a length of time"))?;
        let length = (Self {
            length: *length,
            cycle: None,
        }
        .length()? as f64
            * times)
            .round() as Micros;
        if !(MILLISECOND..=LONGEST_SPAN).contains(&length) {
            return Err(format!("`{text}` is not between 1 ms and 10 years"));
        }
        Ok(Self {
            length: Some(length),
            cycle: None,
        })
    }
}

/// So many in a period: `100/s`, `20 per 5 min`, `1000000/month`, `unlimited/30d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Scalar")]
pub struct Pace {
    pub count: u64,
    pub period: Period,
}

impl FromStr for Pace {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((count, period)) = text.split_once('/').or_else(|| text.split_once(" per "))
        else {
            return Err(format!(
                "`{text}` needs a count and a period, as in `100/s` or `20/5min`"
            ));
        };
        let count = match count.trim() {
            "unlimited" => UNLIMITED,
            decimal if decimal.contains('.') => {
                return Err(format!(
                    "`{decimal}` is not a whole number; for one every two seconds write `1/2s`"
                ));
            }
            // nginx writes `10r/s`.
            count => parse_count(count.trim_end_matches('r'))?,
        };
        Ok(Self {
            count,
            period: period.parse()?,
        })
    }
}

/// A percentage, kept in hundredths of a percent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "Scalar")]
pub struct Share(pub u32);

impl Share {
    pub const ALL: Self = Self(10_000);

    /// Rounded up, so that a share of a small limit is not zero.
    pub fn of(self, count: u64) -> u64 {
        if self == Self::ALL {
            return count;
        }
        let part = (u128::from(count) * u128::from(self.0)).div_ceil(u128::from(Self::ALL.0));
        part.min(u128::from(UNLIMITED)) as u64
    }
}

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let percent = text
            .trim()
            .strip_suffix('%')
            .and_then(|number| number.trim().parse::<f64>().ok());
        match percent {
            Some(percent) if (0.0..=1e6).contains(&percent) => {
                Ok(Self((percent * 100.0).round() as u32))
            }
            _ => Err(format!("`{text}` is not a percentage such as `80%`")),
        }
    }
}
