//! Reads the attributes of a finish, where no value is an error.
//!
//! A finish that failed would leave the call's slots taken and all its amounts unsettled. So a value
//! that is no string, number or boolean goes to the engine as its JSON text. The engine finds that
//! to be a malformed amount, and settles the others.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::engine::Request;
use crate::json::{Members, Text};
use crate::policy::{AttributeId, Policy, Unit};

#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Report<'a>(#[serde(borrow)] Members<'a, Reported<'a>>);

enum Reported<'a> {
    Null,
    Text(Cow<'a, [u8]>),
}

impl<'de: 'a, 'a> Deserialize<'de> for Reported<'a> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        let Some(value) = Option::<&RawValue>::deserialize(json)? else {
            return Ok(Self::Null);
        };
        let text = match Text::of::<D::Error>(value) {
            Ok(Text(scalar)) => scalar,
            Err(_) => Cow::Borrowed(value.get().as_bytes()),
        };
        Ok(Self::Text(text))
    }
}

impl Report<'_> {
    /// The request has no domain, because the ticket names it.
    pub fn request(&self, policy: &Policy) -> Request<'_> {
        Request::with("", self.entries(policy))
    }

    fn entries(&self, policy: &Policy) -> impl Iterator<Item = (&[u8], &[u8])> {
        let Members(members) = &self.0;
        members.iter().map(|(Text(name), value)| {
            let text: &[u8] = match value {
                Reported::Text(text) => text,
                Reported::Null if is_amount(policy, name) => b"null",
                // Any other null is absent, as in a check. An `outcome` may test for just that.
                Reported::Null => b"",
            };
            (&**name, text)
        })
    }
}

/// Whether a limit can count the attribute of this name.
fn is_amount(policy: &Policy, name: &[u8]) -> bool {
    policy.domains().any(|domain| match domain.schema.id(name) {
        None => false,
        Some(AttributeId::COST) => true,
        Some(id) => domain
            .limits()
            .any(|limit| limit.unit == Unit::Attribute(id)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_reaches_the_engine() {
        let policy = "{ domain: api, limits: [
            { name: a, per: user, rate: 9/s, counts: tokens, outcome: { error: { present: false } } } ] }";
        let policy = Policy::parse(policy).unwrap();
        let cases = [
            ("tokens", "2.5e3", "2.5e3"),
            ("tokens", "7000.5", "7000.5"),
            ("tokens", r#""12""#, "12"),
            ("tokens", r#"{"total":5}"#, r#"{"total":5}"#),
            ("tokens", "[5]", "[5]"),
            ("tokens", "null", "null"),
            ("cost", "null", "null"),
            ("error", "null", ""),
            ("unread", "null", ""),
        ];
        for (name, value, expected) in cases {
            let json = format!(r#"{{"{name}":{value}}}"#);
            let report: Report = serde_json::from_str(&json).unwrap();
            let entries: Vec<_> = report.entries(&policy).collect();
            assert_eq!(entries, [(name.as_bytes(), expected.as_bytes())], "{json}");
        }
    }
}
