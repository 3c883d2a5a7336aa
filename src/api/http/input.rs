//! Reads the JSON of a call.

use std::borrow::Cow;
use std::fmt;

use axum::body::Body;
use bytes::Bytes;
use http::StatusCode;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::problem::Problem;
use crate::api::{MAX_CALL_BYTES, too_large};
use crate::engine::Request;

pub async fn bytes(body: Body) -> Result<Bytes, Problem> {
    let read = axum::body::to_bytes(body, MAX_CALL_BYTES).await;
    read.map_err(|_| Problem::new(StatusCode::PAYLOAD_TOO_LARGE, too_large()))
}

/// The content type is not looked at, so that a plain `curl -d` works.
pub fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Problem> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    serde_json::from_slice(json).map_err(Problem::bad)
}

type Text<'a> = Cow<'a, [u8]>;

/// A list and not a map, so that a key that is given twice is noticed.
#[derive(Default)]
pub struct Attributes<'a>(Vec<(Text<'a>, Text<'a>)>);

impl Attributes<'_> {
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().find(|(key, _)| **key == *name.as_bytes()).map(|(_, value)| &**value)
    }

    pub fn request<'a>(&'a self, domain: &'a str) -> Request<'a> {
        Request::with(domain, self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Attributes<'a> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Entries)
    }
}

struct Entries;

impl<'de> Visitor<'de> for Entries {
    type Value = Attributes<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of attributes")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            entries.push((text(key)?, text(value)?));
        }
        Ok(Attributes(entries))
    }
}

/// A number keeps its digits, however many. A string may hold half a surrogate pair, which is how
/// some languages pass on an end client's stray bytes.
fn text<E: Error>(value: &RawValue) -> Result<Text<'_>, E> {
    match value.get().as_bytes() {
        b"null" => Ok(Cow::Borrowed(b"")),
        [b'"', plain @ .., b'"'] if !plain.contains(&b'\\') => Ok(Cow::Borrowed(plain)),
        [b'"', ..] => serde_json::from_str::<Bytes>(value.get())
            .map(|text| Cow::Owned(text.into()))
            .map_err(E::custom),
        [b'{' | b'[', ..] => Err(E::custom("an attribute is a string, a number or a boolean")),
        literal => Ok(Cow::Borrowed(literal)),
    }
}
