//! The handle through which a program asks for decisions.

use std::time::Duration;

use bytes::Bytes;
use tonic::Status;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};

use super::call::Call;
use super::permit::Permit;
use super::refusal::Refusal;
use super::transport::{Backend, Transport};
use crate::proto::weir::v1::limiter_client::LimiterClient;
use crate::proto::weir::v1::{CheckRequest, CheckResponse, UtilisationRequest};

const DEFAULT_TIMEOUT: Duration = Duration::from_millis(100);

/// Asks weir about the calls of one domain. It is cheap to clone, and clones share a connection.
#[derive(Clone)]
pub struct Client {
    transport: Transport,
    domain: Bytes,
    unreachable: Unreachable,
}

/// What happens to a call when weir does not answer in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreachable {
    /// The call passes, with no headers.
    Allow,
    /// The call is refused with a 503.
    Deny,
}

impl Client {
    /// Connects when it is first used, and again whenever it has to. It needs a Tokio runtime.
    pub fn connect(url: &str, domain: &str) -> Result<Self, tonic::transport::Error> {
        let mut endpoint = Endpoint::from_shared(url.to_owned())?;
        if url.starts_with("https:") {
            endpoint = endpoint.tls_config(ClientTlsConfig::new().with_native_roots())?;
        }
        Ok(Self::over(endpoint.connect_lazy(), domain))
    }

    /// Uses a channel that you have set up, such as one with its own certificates or balancing.
    pub fn over(channel: Channel, domain: &str) -> Self {
        Self::new(Backend::Remote(LimiterClient::new(channel)), domain)
    }

    pub(super) fn new(backend: Backend, domain: &str) -> Self {
        Self {
            transport: Transport {
                backend,
                timeout: DEFAULT_TIMEOUT,
            },
            domain: domain.to_owned().into(),
            unreachable: Unreachable::Allow,
        }
    }

    /// Sets the longest wait for an answer, which is 100 ms by default. weir is told the timeout.
    /// If its store is too slow for it, weir answers in time by the route's `on_failure`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.transport.timeout = timeout;
        self
    }

    /// Sets what happens when weir does not answer, which is [`Unreachable::Allow`] by default.
    pub fn when_unreachable(mut self, unreachable: Unreachable) -> Self {
        self.unreachable = unreachable;
        self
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
        let max_delay_ms = within.as_millis().try_into().unwrap_or(u64::MAX);
        self.decide(call, Some(max_delay_ms)).await
    }

    /// Asks in a task of its own. If the caller drops this future, the task still gets the permit
    /// and drops it, which returns any slots that the check took.
    async fn decide(&self, call: Call, max_delay_ms: Option<u64>) -> Result<Permit, Refusal> {
        let task = tokio::spawn(self.clone().ask_for_permit(call, max_delay_ms));
        task.await.unwrap_or_else(|_| Err(Refusal::unreachable()))
    }

    async fn ask_for_permit(
        self,
        call: Call,
        max_delay_ms: Option<u64>,
    ) -> Result<Permit, Refusal> {
        let request = CheckRequest {
            domain: self.domain,
            attributes: call.into_attributes(),
            hits: None,
            max_delay_ms,
        };
        match self.transport.check(request).await {
            Ok(answer) if answer.allowed => Ok(Permit::new(self.transport, answer)),
            Ok(answer) => Err(Refusal::new(answer)),
            Err(status) => {
                tracing::warn!(cause = status.message(), behaviour = ?self.unreachable, "weir is unreachable");
                match self.unreachable {
                    Unreachable::Allow => Ok(Permit::new(self.transport, CheckResponse::default())),
                    Unreachable::Deny => Err(Refusal::unreachable()),
                }
            }
        }
    }

    /// Sets the figure, from 0 to 1, by which a `utilisation` limit sheds calls. `scope` holds the
    /// attributes that the limit is `per`, and the figure lapses after `lasting`.
    pub async fn report_utilisation(
        &self,
        limit: &str,
        scope: Call,
        utilisation: f64,
        lasting: Duration,
    ) -> Result<(), Status> {
        let request = UtilisationRequest {
            domain: String::from_utf8_lossy(&self.domain).into_owned(),
            limit: limit.to_owned(),
            utilisation,
            ttl_ms: lasting.as_millis().try_into().ok(),
            attributes: scope.into_attributes(),
        };
        self.transport.report_utilisation(request).await?;
        Ok(())
    }
}
