//! An HTTP error, as problem+json.

use std::fmt::Display;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde_json::json;

use crate::api::headers::PROBLEM_JSON;
use crate::limiter::Failure;

pub struct Problem {
    pub status: StatusCode,
    pub detail: String,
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

    pub fn bad(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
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
            reason: Some(failure.name()),
            ..Self::new(status, &failure)
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut body = json!({ "title": self.status.canonical_reason(), "status": self.status.as_u16(), "detail": self.detail });
        if let Some(reason) = self.reason {
            body["reason"] = reason.into();
        }
        (self.status, [(CONTENT_TYPE, PROBLEM_JSON)], Json(body)).into_response()
    }
}
