//! The caller's side: a client of `weir.v1`, or the same limiter in this process.
//!
//! Start with [`Client`]. The manual's page on apps has an example of each part.

#[cfg(feature = "embedded")]
mod embedded;
mod layer;
#[cfg(feature = "outbound")]
mod outbound;
mod permit;

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};

pub use layer::{LimitLayer, Limited};
#[cfg(feature = "outbound")]
pub use outbound::{Pacer, PacerError};
pub use permit::{Permit, Refusal};

#[cfg(feature = "embedded")]
#[doc(inline)]
pub use crate::{
    policy::{LoadOptions, Policy, PolicyError},
    secret::Secret,
    store::{DEFAULT_MAX_KEYS, Login, RedisConfig, TlsFiles},
};

use crate::proto::weir::v1::limiter_client::LimiterClient;
use crate::proto::weir::v1::{Attribute, CheckRequest, UtilisationRequest};

/// Cheap to clone. Clones share a connection.
#[derive(Clone)]
pub struct Client {
    transport: Transport,
    domain: Bytes,
    timeout: Duration,
    unreachable: Unreachable,
}

#[derive(Clone)]
enum Transport {
    Remote(LimiterClient<Channel>),
    #[cfg(feature = "embedded")]
    Embedded(std::sync::Arc<crate::limiter::Limiter>),
}

/// What a check comes to when weir does not answer in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreachable {
    /// The call passes, with no headers.
    Allow,
    /// The call is refused with a 503.
    Deny,
}

/// The attributes of a call.
#[derive(Clone, Debug, Default)]
pub struct Call(Vec<Attribute>);

impl Call {
    /// A call without attributes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets an attribute, in place of any earlier value.
    pub fn with(self, key: &str, value: impl Display) -> Self {
        self.with_bytes(key, value.to_string())
    }

    fn or(self, key: &str, value: impl Display) -> Self {
        if self.0.iter().any(|attribute| attribute.key == key) {
            self
        } else {
            self.with(key, value)
        }
    }

    /// For a header's value, which need not be text.
    pub fn with_bytes(mut self, key: &str, value: impl Into<Vec<u8>>) -> Self {
        self.0.retain(|attribute| attribute.key != key);
        self.0.push(Attribute {
            key: Bytes::copy_from_slice(key.as_bytes()),
            value: value.into().into(),
        });
        self
    }
}

/// Makes a call of `weir.v1` over either transport, within the client's timeout.
macro_rules! ask {
    ($client:expr, $method:ident, $message:expr) => {
        async {
            match &$client.transport {
                $crate::client::Transport::Remote(remote) => {
                    let (mut remote, request) = (remote.clone(), $client.request($message));
                    match tokio::time::timeout($client.timeout, remote.$method(request)).await {
                        Ok(answer) => answer.map(tonic::Response::into_inner),
                        Err(_) => Err(tonic::Status::deadline_exceeded(
                            "weir did not answer in time",
                        )),
                    }
                }
                #[cfg(feature = "embedded")]
                $crate::client::Transport::Embedded(limiter) => {
                    let deadline = $crate::api::deadline($client.timeout);
                    $crate::api::apps::$method(limiter, &$message, deadline).await
                }
            }
        }
    };
}
use ask;

impl Client {
    /// Connects when it is first used, and again whenever it has to. It needs a Tokio runtime.
    pub fn connect(url: &str, domain: &str) -> Result<Self, tonic::transport::Error> {
        let mut endpoint = Endpoint::from_shared(url.to_owned())?;
        if url.starts_with("https:") {
            endpoint = endpoint.tls_config(ClientTlsConfig::new().with_native_roots())?;
        }
        Ok(Self::over(endpoint.connect_lazy(), domain))
    }

    /// For a channel with its own certificates or balancing.
    pub fn over(channel: Channel, domain: &str) -> Self {
        Self::new(Transport::Remote(LimiterClient::new(channel)), domain)
    }

    fn new(transport: Transport, domain: &str) -> Self {
        Self {
            transport,
            domain: domain.to_owned().into(),
            timeout: Duration::from_millis(100),
            unreachable: Unreachable::Allow,
        }
    }

    /// 100 ms by default. weir is told, and answers by the route's `on_failure` before it is up.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// [`Unreachable::Allow`] by default.
    pub fn when_unreachable(self, unreachable: Unreachable) -> Self {
        Self {
            unreachable,
            ..self
        }
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        // gRPC cannot state much longer ones.
        request.set_timeout(self.timeout.min(Duration::from_secs(86_400)));
        request
    }

    /// Decides a call and, if a limit shapes it, waits for its turn.
    pub async fn check(&self, call: Call) -> Result<Permit, Refusal> {
        let permit = self.decide(call, None).await?;
        if !permit.delay().is_zero() {
            tokio::time::sleep(permit.delay()).await;
        }
        Ok(permit)
    }

    /// Books a turn up to `within` away, and returns at once. [`Permit::delay`] says when it is.
    pub async fn book(&self, call: Call, within: Duration) -> Result<Permit, Refusal> {
        self.decide(
            call,
            Some(within.as_millis().try_into().unwrap_or(u64::MAX)),
        )
        .await
    }

    /// In a task of its own, so that the permit of a caller who has left is still finished.
    async fn decide(&self, call: Call, max_delay_ms: Option<u64>) -> Result<Permit, Refusal> {
        let decision = tokio::spawn(self.clone().ask_for_permit(call, max_delay_ms));
        decision
            .await
            .unwrap_or_else(|_| Err(Refusal::unreachable()))
    }

    async fn ask_for_permit(
        self,
        call: Call,
        max_delay_ms: Option<u64>,
    ) -> Result<Permit, Refusal> {
        let check = CheckRequest {
            domain: self.domain.clone(),
            attributes: call.0,
            hits: None,
            max_delay_ms,
        };
        match ask!(self, check, check).await {
            Ok(answer) if answer.allowed => Ok(Permit::new(&self, answer)),
            Ok(answer) => Err(Refusal::new(answer)),
            Err(status) => {
                tracing::warn!(cause = status.message(), behaviour = ?self.unreachable, "weir is unreachable");
                if self.unreachable == Unreachable::Allow {
                    Ok(Permit::new(&self, Default::default()))
                } else {
                    Err(Refusal::unreachable())
                }
            }
        }
    }

    /// Sets the figure, from 0 to 1, by which a `utilisation` limit sheds. `scope` has its `per`.
    pub async fn report_utilisation(
        &self,
        limit: &str,
        scope: Call,
        utilisation: f64,
        lasting: Duration,
    ) -> Result<(), Status> {
        let (domain, ttl_ms) = (
            String::from_utf8_lossy(&self.domain).into_owned(),
            lasting.as_millis().try_into().ok(),
        );
        let report = UtilisationRequest {
            domain,
            limit: limit.to_owned(),
            utilisation,
            ttl_ms,
            attributes: scope.0,
        };
        ask!(self, report_utilisation, report).await.map(drop)
    }
}
