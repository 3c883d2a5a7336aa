//! Lengths of time and calendar periods, as people write them.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::read::{Scalar, unknown};
use crate::time::{DAY, HOUR, MILLISECOND, MINUTE, Micros, SECOND};

/// Ten years, with room for their leap days.
const MAX_LENGTH: Micros = 3660 * DAY;

/// When a quota starts again. Tickets hold it, so the order of the variants must stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cycle {
    Day,
    Week,
    Month,
    Year,
    /// It never starts again, but covers the last stretch of this length.
    Rolling(Micros),
}

struct TimeUnit {
    /// The full word, which may also have a plural `s`.
    word: &'static str,
    abbreviations: &'static [&'static str],
    /// Months and years have none.
    length: Option<Micros>,
    /// The calendar period that the unit names when no number stands before it.
    cycle: Option<Cycle>,
}

const UNITS: [TimeUnit; 8] = [
    TimeUnit {
        word: "millisecond",
        abbreviations: &["ms"],
        length: Some(MILLISECOND),
        cycle: None,
    },
    TimeUnit {
        word: "second",
        abbreviations: &["s", "sec", "secs"],
        length: Some(SECOND),
        cycle: None,
    },
    TimeUnit {
        word: "minute",
        abbreviations: &["m", "min", "mins"],
        length: Some(MINUTE),
        cycle: None,
    },
    TimeUnit {
        word: "hour",
        abbreviations: &["h", "hr", "hrs"],
        length: Some(HOUR),
        cycle: None,
    },
    TimeUnit {
        word: "day",
        abbreviations: &["d"],
        length: Some(DAY),
        cycle: Some(Cycle::Day),
    },
    TimeUnit {
        word: "week",
        abbreviations: &["w"],
        length: Some(7 * DAY),
        cycle: Some(Cycle::Week),
    },
    TimeUnit {
        word: "month",
        abbreviations: &[],
        length: None,
        cycle: Some(Cycle::Month),
    },
    TimeUnit {
        word: "year",
        abbreviations: &[],
        length: None,
        cycle: Some(Cycle::Year),
    },
];

impl TimeUnit {
    fn named(written: &str) -> Result<&'static Self, String> {
        if written == "M" {
            return Err(minute_or_month(written));
        }
        let name = written.to_lowercase();
        let singular = name.strip_suffix('s').unwrap_or(&name);
        let unit = UNITS
            .iter()
            .find(|unit| unit.word == singular || unit.abbreviations.contains(&name.as_str()));
        unit.ok_or_else(|| unknown_unit(&name, singular))
    }
}

/// Suggests only full words. An abbreviation may look much like what was typed and mean something
/// else, as `m` does beside `mo`.
fn unknown_unit(name: &str, singular: &str) -> String {
    let all_words = UNITS.iter().map(|unit| unit.word);
    let mut meant: Vec<&str> = all_words
        .clone()
        .filter(|word| word.starts_with(singular))
        .collect();
    if meant.is_empty() {
        meant.extend(all_words.clone().filter(|word| abbreviates(singular, word)));
    }
    if meant.is_empty() {
        return unknown("unit", name, all_words);
    }
    format!(
        "unknown unit `{name}`; did you mean `{}`?",
        meant.join("` or `")
    )
}

/// Whether leaving letters out of a word, but not its first, gives the short form.
fn abbreviates(short: &str, word: &str) -> bool {
    let mut letters = word.chars();
    let has_same_start = short.chars().next() == word.chars().next();
    has_same_start
        && short
            .chars()
            .all(|wanted| letters.any(|letter| letter == wanted))
}

fn minute_or_month(unit: &str) -> String {
    format!("`{unit}` could be a minute or a month; write `min` or `month`")
}

/// What follows the slash of a rate. `day` is a length to a window and a calendar period to a
/// quota, so the kind of limit decides which is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    length: Option<Micros>,
    cycle: Option<Cycle>,
    /// The unit was `m`. That is a minute in a rate, as in nginx, but a quota is as often monthly.
    may_mean_months: bool,
}

impl Period {
    pub fn length(self) -> Result<Micros, String> {
        self.length.ok_or_else(|| {
            "months and years vary in length; use `quota`, or days such as `30d`".into()
        })
    }

    /// The same period, with an `m` taken for minutes.
    pub(super) fn unambiguous(self) -> Self {
        Self {
            may_mean_months: false,
            ..self
        }
    }

    pub fn cycle(self) -> Result<Cycle, String> {
        if self.may_mean_months {
            return Err(minute_or_month("m"));
        }
        match self.cycle {
            Some(cycle) => Ok(cycle),
            None => self.length().map(Cycle::Rolling),
        }
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let Some(unit_start) = text.find(char::is_alphabetic) else {
            return Err(format!(
                "`{text}` needs a unit, as in `30s`, `5min` or `1h`"
            ));
        };
        let (number, unit_name) = text.split_at(unit_start);
        let unit = TimeUnit::named(unit_name)?;
        let one_unit = Self {
            length: unit.length,
            cycle: unit.cycle,
            may_mean_months: unit_name == "m",
        };
        if number.is_empty() {
            return Ok(one_unit);
        }

        let Ok(times) = number.trim().parse::<f64>() else {
            return Err(format!("`{text}` is not a length of time"));
        };
        let length = (one_unit.length()? as f64 * times).round() as Micros;
        if !(MILLISECOND..=MAX_LENGTH).contains(&length) {
            return Err(format!("`{text}` is not between 1 ms and 10 years"));
        }
        Ok(Self {
            length: Some(length),
            cycle: None,
            ..one_unit
        })
    }
}

/// A length of time: `500ms`, `1.5s`, `5min`, `30d`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Scalar")]
pub struct Span(pub Micros);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let period: Period = text.parse()?;
        period.length().map(Self)
    }
}

impl TryFrom<Scalar> for Span {
    type Error = String;

    fn try_from(text: Scalar) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_micros(span.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn period(text: &str) -> Period {
        text.parse().unwrap()
    }

    #[test]
    fn an_unknown_unit_gets_the_word_that_was_meant() {
        for (typed, advice) in [
            ("mo", "`month`"),
            ("Mo", "`month`"),
            ("mos", "`month`"),
            ("mon", "`month`"),
            ("mth", "`month`"),
            ("monthly", "`month`"),
            ("3mo", "`month`"),
            ("y", "`year`"),
            ("yrs", "`year`"),
            ("wk", "`week`"),
            ("hourly", "`hour`"),
            ("msec", "`millisecond`"),
            ("minuet", "`minute`"),
            ("mn", "`millisecond` or `minute` or `month`"),
        ] {
            let error = typed.parse::<Period>().unwrap_err();
            assert!(
                error.ends_with(&format!("did you mean {advice}?")),
                "{error}"
            );
        }
    }

    #[test]
    fn m_is_a_minute_except_on_a_quota() {
        assert_eq!(period("m").length(), Ok(MINUTE));
        for text in ["m", "1m", "3 m"] {
            assert_eq!(period(text).cycle(), Err(minute_or_month("m")));
        }
        assert_eq!(period("min").cycle(), Ok(Cycle::Rolling(MINUTE)));
    }

    #[test]
    fn only_a_bare_word_is_a_calendar_period() {
        assert_eq!(period("day").cycle(), Ok(Cycle::Day));
        assert_eq!(period("Months").cycle(), Ok(Cycle::Month));
        assert_eq!(period("1d").cycle(), Ok(Cycle::Rolling(DAY)));
        assert_eq!(period("1.5s").length(), Ok(1_500 * MILLISECOND));
    }
}
