//! Reads the JSON of a call.

use axum::body::Body;
use bytes::Bytes;
use http::StatusCode;
use serde::Deserialize;

use super::problem::Problem;
use crate::api::{MAX_CALL_BYTES, too_large};
use crate::engine::Request;
use crate::json::{Members, Text};

pub async fn bytes(body: Body) -> Result<Bytes, Problem> {
    let read = axum::body::to_bytes(body, MAX_CALL_BYTES).await;
    read.map_err(|_| Problem::new(StatusCode::PAYLOAD_TOO_LARGE, too_large()))
}

/// The content type is not looked at, so that a plain `curl -d` works.
pub fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Problem> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    serde_json::from_slice(json).map_err(Problem::bad)
}

#[derive(Default, Deserialize)]
#[serde(transparent)]
pub struct Attributes<'a>(#[serde(borrow)] Members<'a, Text<'a>>);

impl Attributes<'_> {
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name).map(|value| &*value.0)
    }

    pub fn request<'a>(&'a self, domain: &'a str) -> Request<'a> {
        Request::with(
            domain,
            self.0.0.iter().map(|(key, value)| (&key.0, &value.0)),
        )
    }
}
