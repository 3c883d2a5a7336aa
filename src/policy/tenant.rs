//! Plans, tenants and API keys: who has bought what.

use std::fmt;
use std::str::FromStr;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize, Serializer};
use sha2::{Digest, Sha256};

use super::adjustment::Adjustment;
use super::limit::Limit;
use super::read::{Scalar, unknown};

/// A plan's or a tenant's adjustments, each beside the index of its limit, and sorted by that.
#[derive(Clone, Debug, Default)]
pub struct Adjustments(Vec<(usize, Adjustment)>);

impl Adjustments {
    pub(super) fn new(mut adjustments: Vec<(usize, Adjustment)>) -> Self {
        adjustments.sort_unstable_by_key(|(index, _)| *index);
        Self(adjustments)
    }

    pub fn of(&self, limit: &Limit) -> Option<&Adjustment> {
        let search = self
            .0
            .binary_search_by_key(&limit.index, |(index, _)| *index);
        let (_, adjustment) = &self.0[search.ok()?];
        Some(adjustment)
    }
}

#[derive(Debug)]
pub struct Plan {
    /// Its place among the domain's plans.
    pub index: usize,
    pub name: String,
    pub limits: Adjustments,
}

/// What the file says about one tenant.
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

/// Whom a key stands for. Keys that are set at run time are stored as this type's JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApiKey {
    pub tenant: String,
    pub plan: Option<String>,
    pub revoked: bool,
}

/// A time zone, written by its IANA name.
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
            unknown("time zone", &name, names.iter().map(String::as_str))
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
        if let Some(digits) = text.trim().strip_prefix("sha256:")
            && hex::decode_to_slice(digits, &mut digest).is_ok()
        {
            return Ok(Self(digest));
        }
        Err("expected `sha256:` and 64 hex digits, which `weir key digest` prints".into())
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
