//! Counts, rates and percentages, as people write them.

use std::str::FromStr;

use serde::Deserialize;

use super::period::Period;
use super::read::Scalar;

/// The most that a `RateLimit` header can state. As a count it stands for no limit.
pub const UNLIMITED: u64 = 999_999_999_999_999;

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

impl TryFrom<Scalar> for Count {
    type Error = String;

    fn try_from(text: Scalar) -> Result<Self, String> {
        text.parse()
    }
}

pub(super) fn parse_count(text: &str) -> Result<u64, String> {
    let text = text.trim();
    // `1,5` and `0,500` are decimals in much of the world, so a comma must set off thousands.
    let has_decimal_comma =
        text.starts_with("0,") || text.split(',').skip(1).any(|group| group.len() != 3);
    let digits = text.replace(['_', ','], "");
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    if has_decimal_comma || !is_number {
        return Err(format!("`{text}` is not a whole number of 0 or more"));
    }
    match digits.parse() {
        Ok(count) if count <= UNLIMITED => Ok(count),
        _ => Err(format!(
            "{text} is more than the most that weir counts, {UNLIMITED}"
        )),
    }
}

/// A count in a period: `100/s`, `20 per 5 min`, `1000000/month`, `unlimited/30d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Scalar")]
pub struct Pace {
    pub count: u64,
    pub period: Period,
}

impl FromStr for Pace {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split_once('/').or_else(|| text.split_once(" per "));
        let Some((count, period)) = parts else {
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
        let period = period.parse()?;
        Ok(Self { count, period })
    }
}

impl TryFrom<Scalar> for Pace {
    type Error = String;

    fn try_from(text: Scalar) -> Result<Self, String> {
        text.parse()
    }
}

/// A percentage, kept in hundredths of a percent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "Scalar")]
pub struct Share(pub u32);

impl Share {
    pub const ALL: Self = Self(10_000);

    /// This share of a count. It is rounded up, so that a share of a small limit is not zero.
    pub fn of(self, count: u64) -> u64 {
        if self == Self::ALL {
            return count;
        }
        let scaled = u128::from(count) * u128::from(self.0);
        at_most_unlimited(scaled.div_ceil(u128::from(Self::ALL.0)))
    }
}

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // An overage may be many times its quota, so 100% is not the most.
        const MAX_PERCENT: f64 = 1e6;
        if let Some(number) = text.trim().strip_suffix('%')
            && let Ok(percent) = number.trim().parse::<f64>()
            && (0.0..=MAX_PERCENT).contains(&percent)
        {
            return Ok(Self((percent * 100.0).round() as u32));
        }
        Err(format!("`{text}` is not a percentage such as `80%`"))
    }
}

impl TryFrom<Scalar> for Share {
    type Error = String;

    fn try_from(text: Scalar) -> Result<Self, String> {
        text.parse()
    }
}

pub(super) fn at_most_unlimited(count: u128) -> u64 {
    count.min(u128::from(UNLIMITED)) as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::MINUTE;

    #[test]
    fn rates_are_read_as_people_write_them() {
        for spelling in [
            "1000/MIN",
            "1000 / minute",
            "1_000/min",
            "1,000/min",
            "1000/60s",
            "1000 per minute",
            "1000r/m",
            "1000/1 Minute",
        ] {
            let pace: Pace = spelling.parse().unwrap();
            assert_eq!(pace.count, 1000, "{spelling}");
            assert_eq!(pace.period.length(), Ok(MINUTE), "{spelling}");
        }
    }

    #[test]
    fn a_comma_that_may_be_a_decimal_point_is_refused() {
        for text in ["1,5", "0,500", "1,0000", "", "-1", "1e3"] {
            assert!(parse_count(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_share_is_rounded_up() {
        let share: Share = "12.5 %".parse().unwrap();
        assert_eq!(share.of(1), 1);
        assert_eq!(share.of(80), 10);
        assert_eq!(Share(20_000).of(UNLIMITED), UNLIMITED);
    }
}
