//! An HTTP error, which is sent as problem+json. A refusal is no error: `api::body` writes that.

use std::fmt::Display;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde_json::json;

use crate::api::headers::PROBLEM_JSON;
use crate::limiter::Failure;

pub(in crate::api) struct Problem {
    status: StatusCode,
    pub detail: String,
    /// A fixed word by which a program can tell the limiter's failures apart.
    reason: Option<&'static str>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        Self {
            status,
            detail: detail.to_string(),
            reason: None,
        }
    }

    pub fn bad_request(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub fn internal(detail: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, detail)
    }

    pub fn not_found(detail: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }
}

impl<F: Into<Failure>> From<F> for Problem {
    fn from(failure: F) -> Self {
        let failure = failure.into();
        let status = match failure {
            Failure::Invalid(_) | Failure::Forged => StatusCode::BAD_REQUEST,
            Failure::Expired | Failure::Closed => StatusCode::GONE,
            Failure::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self {
            status,
            detail: failure.to_string(),
            reason: Some(failure.name()),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut body = json!({
            "title": self.status.canonical_reason(),
            "status": self.status.as_u16(),
            "detail": self.detail,
        });
        if let Some(reason) = self.reason {
            body["reason"] = reason.into();
        }
        (self.status, [(CONTENT_TYPE, PROBLEM_JSON)], Json(body)).into_response()
    }
}
