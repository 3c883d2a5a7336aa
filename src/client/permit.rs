//! What a check comes to.

use std::fmt::{self, Display};
use std::mem::take;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body::{Frame, SizeHint};
use tonic::Status;

use super::{Call, Client, ask};
use crate::proto::weir::v1::{CheckResponse, FinishRequest, Header, RenewRequest};

/// A call that may go ahead. Dropping it finishes the call in the background.
pub struct Permit {
    /// None if a finish would have nothing to do.
    open: Option<(Client, String)>,
    headers: HeaderMap,
    delay: Duration,
    facts: Call,
}

impl Permit {
    pub(super) fn new(client: &Client, answer: CheckResponse) -> Self {
        Self {
            open: (!answer.ticket.is_empty()).then(|| (client.clone(), answer.ticket)),
            headers: header_map(answer.headers),
            delay: Duration::from_millis(answer.delay_ms),
            facts: Call::new(),
        }
    }

    /// To be added to the response.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// How far off the call's turn was when it was decided.
    pub fn delay(&self) -> Duration {
        self.delay
    }

    /// Notes a real amount, or the `status`, for the finish.
    pub fn report(&mut self, key: &str, value: impl Display) {
        self.facts = take(&mut self.facts).with(key, value);
    }

    pub(super) fn report_all(&mut self, facts: Call) {
        self.facts
            .0
            .retain(|known| facts.0.iter().all(|fact| fact.key != known.key));
        self.facts.0.extend(facts.0);
    }

    /// Holds the call's slots for as long again.
    pub async fn renew(&self) -> Result<(), Status> {
        let Some((client, ticket)) = &self.open else {
            return Ok(());
        };
        ask!(
            client,
            renew,
            RenewRequest {
                ticket: ticket.clone()
            }
        )
        .await
        .map(drop)
    }

    /// As dropping it, but waits for the answer.
    pub async fn finish(mut self) -> Result<(), Status> {
        match self.finishing() {
            Some(finishing) => finishing.await,
            None => Ok(()),
        }
    }

    fn finishing(&mut self) -> Option<impl Future<Output = Result<(), Status>> + use<>> {
        let ((client, ticket), attributes) = (self.open.take()?, take(&mut self.facts).0);
        Some(async move {
            ask!(client, finish, FinishRequest { ticket, attributes })
                .await
                .map(drop)
        })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        // Without a runtime the slots lapse after their hold.
        if let (Some(finishing), Ok(runtime)) =
            (self.finishing(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async {
                finishing.await.inspect_err(|status| {
                    tracing::warn!(cause = status.message(), "a call could not be finished")
                })
            });
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit")
            .field("headers", &self.headers)
            .field("delay", &self.delay)
            .finish_non_exhaustive()
    }
}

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
    /// None if waiting cannot help.
    pub retry_after: Option<Duration>,
    /// Those of the response.
    pub headers: Box<HeaderMap>,
    /// problem+json.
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
        let headers = [
            (RETRY_AFTER, "1"),
            (CONTENT_TYPE, "application/problem+json"),
        ];
        Self {
            status: StatusCode::SERVICE_UNAVAILABLE,
            reason: "unreachable".into(),
            limit: None,
            retry_after: Some(Duration::from_secs(1)),
            headers: Box::new(headers.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value))).collect()),
            body: r#"{"title":"Service temporarily unavailable","status":503,"detail":"Limits cannot be checked just now."}"#.into(),
        }
    }

    /// For an HTTP server to answer with.
    pub fn into_response(self) -> http::Response<String> {
        let mut response = http::Response::new(self.body);
        (*response.status_mut(), *response.headers_mut()) = (self.status, *self.headers);
        response
    }
}

/// For a gRPC server to answer with. The headers become its metadata.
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
            tonic::metadata::MetadataMap::from_headers(*refusal.headers),
        )
    }
}

fn header_map(headers: Vec<Header>) -> HeaderMap {
    let valid = headers.into_iter().filter_map(|Header { name, value }| {
        HeaderName::from_bytes(&name)
            .ok()
            .zip(HeaderValue::from_maybe_shared(value).ok())
    });
    valid.collect()
}

/// A body that keeps its permit until it is dropped.
pub(super) struct Permitted<B> {
    pub body: B,
    pub _permit: Permit,
}

impl<B: http_body::Body + Unpin> http_body::Body for Permitted<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        Pin::new(&mut self.body).poll_frame(task)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
