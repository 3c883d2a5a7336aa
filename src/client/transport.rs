//! Carries the messages of `weir.v1` to a running weir, or to the limiter in this process.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

#[cfg(feature = "embedded")]
use crate::api::{apps, deadline};
use crate::proto::weir::v1::limiter_client::LimiterClient;
use crate::proto::weir::v1::{
    CheckRequest, CheckResponse, FinishRequest, FinishResponse, Header, RenewRequest,
    RenewResponse, UtilisationRequest, UtilisationResponse,
};

/// The `grpc-timeout` header holds only eight digits, so longer timeouts are sent as this one.
const MAX_GRPC_TIMEOUT: Duration = Duration::from_secs(86_400);

/// What answers the messages.
#[derive(Clone)]
pub enum Backend {
    Remote(LimiterClient<Channel>),
    #[cfg(feature = "embedded")]
    Embedded(std::sync::Arc<crate::limiter::Limiter>),
}

#[derive(Clone)]
pub struct Transport {
    pub backend: Backend,
    /// The longest wait for each answer.
    pub timeout: Duration,
}

impl Transport {
    pub async fn check(&self, message: CheckRequest) -> Result<CheckResponse, Status> {
        match &self.backend {
            Backend::Remote(remote) => {
                let request = self.request(message);
                self.within_timeout(remote.clone().check(request)).await
            }
            #[cfg(feature = "embedded")]
            Backend::Embedded(limiter) => {
                apps::check(limiter, &message, deadline(self.timeout)).await
            }
        }
    }

    pub async fn finish(&self, message: FinishRequest) -> Result<FinishResponse, Status> {
        match &self.backend {
            Backend::Remote(remote) => {
                let request = self.request(message);
                self.within_timeout(remote.clone().finish(request)).await
            }
            #[cfg(feature = "embedded")]
            Backend::Embedded(limiter) => {
                apps::finish(limiter, &message, deadline(self.timeout)).await
            }
        }
    }

    pub async fn renew(&self, message: RenewRequest) -> Result<RenewResponse, Status> {
        match &self.backend {
            Backend::Remote(remote) => {
                let request = self.request(message);
                self.within_timeout(remote.clone().renew(request)).await
            }
            #[cfg(feature = "embedded")]
            Backend::Embedded(limiter) => {
                apps::renew(limiter, &message, deadline(self.timeout)).await
            }
        }
    }

    pub async fn report_utilisation(
        &self,
        message: UtilisationRequest,
    ) -> Result<UtilisationResponse, Status> {
        match &self.backend {
            Backend::Remote(remote) => {
                let request = self.request(message);
                self.within_timeout(remote.clone().report_utilisation(request))
                    .await
            }
            #[cfg(feature = "embedded")]
            Backend::Embedded(limiter) => {
                apps::report_utilisation(limiter, &message, deadline(self.timeout)).await
            }
        }
    }

    /// Tells weir the timeout, so that it can answer by the route's `on_failure` before time is up.
    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.set_timeout(self.timeout.min(MAX_GRPC_TIMEOUT));
        request
    }

    async fn within_timeout<T>(
        &self,
        answer: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Status> {
        match tokio::time::timeout(self.timeout, answer).await {
            Ok(answer) => answer.map(Response::into_inner),
            Err(_) => Err(Status::deadline_exceeded("weir did not answer in time")),
        }
    }
}

/// Converts the headers of an answer, and leaves out any that HTTP does not allow.
pub fn header_map(headers: Vec<Header>) -> HeaderMap {
    let mut map = HeaderMap::new();
    for Header { name, value } in headers {
        if let Ok(name) = HeaderName::from_bytes(&name)
            && let Ok(value) = HeaderValue::from_maybe_shared(value)
        {
            map.append(name, value);
        }
    }
    map
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_valid_headers_are_kept() {
        let sent = [
            ("link", "a"),
            ("bad name", "b"),
            ("split", "c\r\nd: e"),
            ("link", "f"),
        ];
        let headers = sent.map(|(name, value)| Header {
            name: name.into(),
            value: value.into(),
        });
        let map = header_map(headers.into());
        assert_eq!(map.len(), 2);
        assert_eq!(Vec::from_iter(map.get_all("link")), ["a", "f"]);
    }
}
