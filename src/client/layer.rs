//! Limits the requests to an axum or tonic server.

use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{Request, Response};
use tonic::Status;
use tonic::body::Body;
use tower::{BoxError, Layer, Service};

use super::body::PermitBody;
use super::call::Call;
use super::handle::Client;

/// Checks each request, waits for its turn or answers 429 or 503, adds the headers, and finishes
/// the call with its status when the response's body has ended or the client has left.
///
/// `describe` gives the caller's attributes, from what the server has verified; `method` and `path`
/// are added unless it gives them. A handler reports real amounts by putting a [`Call`] into its
/// response's extensions.
#[derive(Clone)]
pub struct LimitLayer<F> {
    client: Client,
    describe: F,
}

impl<F: Fn(&Parts) -> Call> LimitLayer<F> {
    /// `describe` is given the head of each request.
    pub fn new(client: Client, describe: F) -> Self {
        Self { client, describe }
    }
}

impl<S, F: Clone> Layer<S> for LimitLayer<F> {
    type Service = Limited<S, F>;

    fn layer(&self, inner: S) -> Self::Service {
        Limited {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that [`LimitLayer`] makes.
#[derive(Clone)]
pub struct Limited<S, F> {
    inner: S,
    layer: LimitLayer<F>,
}

impl<S, F, In, Out> Service<Request<In>> for Limited<S, F>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    F: Fn(&Parts) -> Call,
    In: Send + 'static,
    Out: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, task: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(task)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (head, body) = request.into_parts();
        let call = (self.layer.describe)(&head)
            .with_default("method", &head.method)
            .with_default("path", head.uri.path());
        let is_grpc = head
            .headers
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
        let client = self.layer.client.clone();
        // `poll_ready` was asked of this very service, and a clone of it may not be ready. So the future
        // takes the service itself, and leaves the clone for the next request.
        let clone = self.inner.clone();
        let mut inner = std::mem::replace(&mut self.inner, clone);
        Box::pin(async move {
            let mut permit = match client.check(call).await {
                Ok(permit) => permit,
                Err(refusal) if is_grpc => return Ok(Status::from(refusal).into_http()),
                Err(refusal) => return Ok(refusal.into_response().map(Body::new)),
            };
            let mut response = inner.call(Request::from_parts(head, body)).await?;
            response.headers_mut().extend(permit.headers().clone());
            permit.report("status", response.status().as_u16());
            if let Some(amounts) = response.extensions_mut().remove::<Call>() {
                permit.report_all(amounts);
            }
            Ok(response.map(|body| Body::new(PermitBody::new(body, permit))))
        })
    }
}
