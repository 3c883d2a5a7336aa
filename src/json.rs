//! JSON objects as people's programs write them, read without copying.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use bytes::Bytes;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// A scalar as text, or nothing for null. A number keeps its digits, however many. A string may hold
/// half a surrogate pair, which is how some languages pass on an end client's stray bytes.
pub struct Text<'a>(pub Cow<'a, [u8]>);

impl<'a> Text<'a> {
    pub fn of<E: Error>(value: &'a RawValue) -> Result<Self, E> {
        Ok(Self(match value.get().as_bytes() {
            b"null" => Cow::Borrowed(b""),
            [b'"', plain @ .., b'"'] if !plain.contains(&b'\\') => Cow::Borrowed(plain),
            [b'"', ..] => Cow::Owned(
                serde_json::from_str::<Bytes>(value.get())
                    .map_err(E::custom)?
                    .into(),
            ),
            [b'{' | b'[', ..] => {
                return Err(E::custom("an attribute is a string, a number or a boolean"));
            }
            literal => Cow::Borrowed(literal),
        }))
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        Self::of(Deserialize::deserialize(json)?)
    }
}

/// A list and not a map, so that a key that is given twice is noticed.
pub struct Members<'a, V>(pub Vec<(Text<'a>, V)>);

impl<V> Members<'_, V> {
    pub fn get(&self, name: &str) -> Option<&V> {
        self.0
            .iter()
            .rfind(|(key, _)| *key.0 == *name.as_bytes())
            .map(|(_, value)| value)
    }
}

impl<V> Default for Members<'_, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de: 'a, 'a, V: Deserialize<'de>> Deserialize<'de> for Members<'a, V> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Reader(PhantomData))
    }
}

struct Reader<V>(PhantomData<V>);

impl<'de, V: Deserialize<'de>> Visitor<'de> for Reader<V> {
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
