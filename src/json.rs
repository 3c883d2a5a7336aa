//! Reads flat JSON objects, such as a call's attributes or a line of a log, without copying.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use bytes::Bytes;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// A JSON scalar as text. Null is the empty text, and a number keeps the spelling that it came in.
///
/// The text is bytes because a string may hold half of a surrogate pair, which is how some
/// languages pass on an end client's stray bytes.
pub(crate) struct Text<'a>(pub Cow<'a, [u8]>);

impl<'a> Text<'a> {
    /// Fails on an object or an array.
    pub fn of<E: Error>(value: &'a RawValue) -> Result<Self, E> {
        let text = match value.get().as_bytes() {
            b"null" => Cow::Borrowed(&b""[..]),
            [b'"', unescaped @ .., b'"'] if !unescaped.contains(&b'\\') => Cow::Borrowed(unescaped),
            [b'"', ..] => {
                let bytes: Bytes = serde_json::from_str(value.get()).map_err(E::custom)?;
                Cow::Owned(bytes.into())
            }
            [b'{' | b'[', ..] => {
                return Err(E::custom("an attribute is a string, a number or a boolean"));
            }
            number_or_boolean => Cow::Borrowed(number_or_boolean),
        };
        Ok(Self(text))
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        Self::of(Deserialize::deserialize(json)?)
    }
}

/// The members of an object, in their order. A map would hide that a key was given twice.
pub(crate) struct Members<'a, V>(pub Vec<(Text<'a>, V)>);

impl<V> Members<'_, V> {
    /// The last value of this name.
    pub fn get(&self, name: &str) -> Option<&V> {
        let (_, value) = self.0.iter().rfind(|(key, _)| *key.0 == *name.as_bytes())?;
        Some(value)
    }
}

impl<V> Default for Members<'_, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de: 'a, 'a, V: Deserialize<'de>> Deserialize<'de> for Members<'a, V> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(MembersVisitor(PhantomData))
    }
}

struct MembersVisitor<V>(PhantomData<V>);

impl<'de, V: Deserialize<'de>> Visitor<'de> for MembersVisitor<V> {
    type Value = Members<'de, V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of attributes")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::with_capacity(16);
        while let Some(member) = map.next_entry()? {
            members.push(member);
        }
        Ok(Members(members))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scalar_becomes_its_text() {
        let cases: [(&str, &[u8]); 8] = [
            ("2.5e3", b"2.5e3"),
            ("7000.5", b"7000.5"),
            ("12345678901234567890123", b"12345678901234567890123"),
            ("true", b"true"),
            ("null", b""),
            (r#""plain""#, b"plain"),
            (r#""a\u0041\n""#, b"aA\n"),
            (r#""\udcff""#, b"\xed\xb3\xbf"),
        ];
        for (json, expected) in cases {
            let text: Text = serde_json::from_str(json).unwrap();
            assert_eq!(&*text.0, expected, "{json}");
        }
    }

    #[test]
    fn an_object_or_an_array_is_no_text() {
        assert!(serde_json::from_str::<Text>("{}").is_err());
        assert!(serde_json::from_str::<Text>("[1]").is_err());
    }

    #[test]
    fn a_repeated_key_is_kept() {
        let members: Members<u8> = serde_json::from_str(r#"{"a":1,"a":2}"#).unwrap();
        assert_eq!(members.0.len(), 2);
        assert_eq!(members.get("a"), Some(&2));
    }
}
