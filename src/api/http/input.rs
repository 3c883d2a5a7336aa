//! Reads the JSON body of a request. Its content type is ignored, so that a plain `curl -d` works.

use axum::body::Body;
use bytes::Bytes;
use http::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::problem::Problem;
use crate::api::size::{MAX_CALL_BYTES, too_large};
use crate::engine::Request;
use crate::json::{Members, Text};

/// Some programs on Windows start their text with this, and JSON does not allow it.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Reads a whole body, unless it is too large.
pub(in crate::api) async fn read(body: Body) -> Result<Bytes, Problem> {
    let bytes = axum::body::to_bytes(body, MAX_CALL_BYTES).await;
    let bytes = bytes.map_err(|_| Problem::new(StatusCode::PAYLOAD_TOO_LARGE, too_large()))?;
    if bytes.starts_with(BYTE_ORDER_MARK) {
        return Ok(bytes.slice(BYTE_ORDER_MARK.len()..));
    }
    Ok(bytes)
}

pub(in crate::api) fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Problem> {
    serde_json::from_slice(json).map_err(Problem::bad_request)
}

/// Reads and parses in one step, for a type that borrows nothing from the body.
pub(in crate::api) async fn read_json<T: DeserializeOwned>(body: Body) -> Result<T, Problem> {
    parse(&read(body).await?)
}

/// An object whose values are strings, numbers, booleans or null.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(in crate::api) struct Attributes<'a>(#[serde(borrow)] Members<'a, Text<'a>>);

impl Attributes<'_> {
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name).map(|Text(value)| &**value)
    }

    pub fn request<'a>(&'a self, domain: &'a str) -> Request<'a> {
        let Members(members) = &self.0;
        let entries = members.iter().map(|(Text(key), Text(value))| (key, value));
        Request::with(domain, entries)
    }
}
