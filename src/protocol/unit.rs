//! The units of time in which Envoy states a limit.

use crate::time::{DAY, HOUR, MINUTE, Micros, SECOND};

/// A unit of time. The numbers are those of Envoy's protocol.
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
    /// Every unit, the longest first.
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

    /// The unit's name in the protocol, such as `MINUTE`.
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
