//! Plans, tenants and API keys: who has bought what.

use std::fmt;
use std::str::FromStr;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize, Serializer};
use sha2::{Digest, Sha256};

use super::allowance::Adjustment;
use super::limit::Limit;
use super::read::Scalar;

/// Changes to limits, sorted by the limit's place.
#[derive(Clone, Debug, Default)]
pub struct Adjustments(Vec<(usize, Adjustment)>);

impl Adjustments {
    pub(super) fn new(mut changes: Vec<(usize, Adjustment)>) -> Self {
        changes.sort_unstable_by_key(|(place, _)| *place);
        Self(changes)
    }

    pub fn of(&self, limit: &Limit) -> Option<&Adjustment> {
        let found = self
            .0
            .binary_search_by_key(&limit.index, |(place, _)| *place);
        found.ok().map(|found| &self.0[found].1)
    }
}

#[derive(Debug)]
pub struct Plan {
    /// Its place among the domain's plans.
    pub index: usize,
    pub name: String,
    pub limits: Adjustments,
}

#[derive(Clone, Debug, Default)]
pub struct Tenant {
    pub plan: Option<String>,
    pub time_zone: Option<Zone>,
    /// The day of the month on which monthly quotas start again.
    pub billing_day: Option<u8>,
    pub limits: Adjustments,
}

impl Tenant {
    pub fn billing_day(day: u64) -> Result<u8, String> {
        if (1..=31).contains(&day) {
            Ok(day as u8)
        } else {
            Err(format!("no month has a day {day}"))
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApiKey {
    pub tenant: String,
    pub plan: Option<String>,
    pub revoked: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Scalar")]
pub struct Zone(pub TimeZone);

impl TryFrom<Scalar> for Zone {
    type Error = String;

    fn try_from(name: Scalar) -> Result<Self, String> {
        TimeZone::get(name.trim()).map(Self).map_err(|_| {
            let names: Vec<String> = jiff::tz::db()
                .available()
                .map(|name| name.to_string())
                .collect();
            super::read::unknown("time zone", &name, names.iter().map(String::as_str))
        })
    }
}

impl Serialize for Zone {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.0.iana_name().serialize(out)
    }
}

/// The SHA-256 of an API key. It does not use the deployment's secret, so that one policy file
/// serves every deployment, and a replica without Redis still knows the keys in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "Scalar")]
pub struct KeyDigest([u8; 32]);

impl KeyDigest {
    pub fn of(key: &[u8]) -> Self {
        Self(Sha256::digest(key).into())
    }
}

impl FromStr for KeyDigest {
    type Err = String;

    /// The error does not repeat the text, which may be a raw key.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut digest = [0; 32];
        let decoded = text
            .trim()
            .strip_prefix("sha256:")
            .and_then(|hex| hex::decode_to_slice(hex, &mut digest).ok());
        let advice = "expected `sha256:` and 64 hex digits, which `weir key digest` prints";
        decoded
            .map(|()| Self(digest))
            .ok_or_else(|| advice.to_owned())
    }
}

impl TryFrom<Scalar> for KeyDigest {
    type Error = String;

    fn try_from(text: Scalar) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for KeyDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", hex::encode(self.0))
    }
}

impl Serialize for KeyDigest {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}
