//! The result of a check that did not pass, and the responses that a server can make of it.

use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, StatusCode};
use tonic::Status;
use tonic::metadata::MetadataMap;

use super::transport::header_map;
use crate::proto::weir::v1::CheckResponse;

const UNREACHABLE_BODY: &str = r#"{"title":"Service temporarily unavailable","status":503,"detail":"Limits cannot be checked just now."}"#;

/// A call that must not go ahead, with the response to send instead.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the call is refused: {reason}")]
pub struct Refusal {
    /// 429 or 503.
    pub status: StatusCode,
    /// One of weir's reasons, or `unreachable`.
    pub reason: String,
    /// The name of the limit that refused.
    pub limit: Option<String>,
    /// How long to wait before trying again, or `None` if waiting cannot help.
    pub retry_after: Option<Duration>,
    /// The headers of the response.
    pub headers: Box<HeaderMap>,
    /// The body of the response, as `application/problem+json`.
    pub body: String,
}

impl Refusal {
    pub(super) fn new(answer: CheckResponse) -> Self {
        Self {
            status: if answer.http_status == 503 {
                StatusCode::SERVICE_UNAVAILABLE
            } else {
                StatusCode::TOO_MANY_REQUESTS
            },
            reason: answer.reason,
            limit: Some(answer.limit).filter(|limit| !limit.is_empty()),
            retry_after: answer.retry_after.map(Duration::from_secs),
            headers: header_map(answer.headers).into(),
            body: answer.body,
        }
    }

    pub(super) fn unreachable() -> Self {
        let mut headers = HeaderMap::new();
        headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        headers.insert(
            CONTENT_TYPE,
            HeaderValue::from_static("application/problem+json"),
        );
        Self {
            status: StatusCode::SERVICE_UNAVAILABLE,
            reason: "unreachable".into(),
            limit: None,
            retry_after: Some(Duration::from_secs(1)),
            headers: Box::new(headers),
            body: UNREACHABLE_BODY.into(),
        }
    }

    /// Makes the response for an HTTP server to answer with.
    pub fn into_response(self) -> http::Response<String> {
        let mut response = http::Response::new(self.body);
        *response.status_mut() = self.status;
        *response.headers_mut() = *self.headers;
        response
    }
}

/// Makes the status for a gRPC server to answer with. The headers become its metadata.
impl From<Refusal> for Status {
    fn from(mut refusal: Refusal) -> Self {
        let code = if refusal.status == StatusCode::SERVICE_UNAVAILABLE {
            tonic::Code::Unavailable
        } else {
            tonic::Code::ResourceExhausted
        };
        refusal.headers.remove(CONTENT_TYPE);
        Self::with_metadata(
            code,
            refusal.body,
            MetadataMap::from_headers(*refusal.headers),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unreachable_weir_is_a_503_over_http_and_unavailable_over_grpc() {
        let response = Refusal::unreachable().into_response();
        assert_eq!(response.status(), 503);
        assert_eq!(response.headers()[RETRY_AFTER], "1");

        let status = Status::from(Refusal::unreachable());
        assert_eq!(status.code(), tonic::Code::Unavailable);
        assert!(status.metadata().contains_key("retry-after"));
        assert!(!status.metadata().contains_key("content-type"));
    }
}
