//! The middleware that paces and retries a worker's requests.

use std::time::{Duration, Instant, SystemTime};

use http::{Extensions, StatusCode};
use parking_lot::Mutex;
use reqwest::{Body, Request, Response, ResponseBuilderExt};
use reqwest_middleware::{Error, Middleware, Next};
use tokio::time::sleep;
use tower::retry::budget::{Budget, TpsBudget};

use super::breaker::Breaker;
use super::retry_after::requested_pause;
use crate::client::body::PermitBody;
use crate::client::call::Call;
use crate::client::handle::{Client, Unreachable};
use crate::client::permit::Permit;
use crate::client::refusal::Refusal;

/// The `utilisation` limit, and its attribute, through which workers tell each other to pause.
const PAUSE: &str = "pause";
/// The longest wait before asking for a slot again. A slot comes back when a call ends, which is
/// usually long before the time that the refusal names.
const SLOT_POLL: Duration = Duration::from_millis(250);
const MAX_BACKOFF_DOUBLINGS: u32 = 8;

/// Middleware for `reqwest-middleware` that paces requests by limits that all workers share, and
/// retries them with care. config/outbound.yaml is its policy.
pub struct Pacer {
    weir: Client,
    api: String,
    /// The most attempts at one request, the first included.
    pub attempts: u32,
    /// The wait before a retry is random, up to this, doubled for each earlier retry.
    pub backoff: Duration,
    /// The longest that an attempt waits for its turn, and the longest `Retry-After` that is sat out.
    pub patience: Duration,
    /// After this many failures in a row, requests fail at once for `cooling`. Then one is tried.
    pub failures_to_open: u32,
    /// How long a failing API is left alone.
    pub cooling: Duration,
    /// Retries may add a fifth to the requests, and one a second.
    budget: TpsBudget,
    breaker: Mutex<Breaker>,
}

/// Why a request was not sent.
#[derive(Debug, thiserror::Error)]
pub enum PacerError {
    /// Too many requests in a row have failed.
    #[error("the API has been failing, and is left alone for now")]
    CircuitOpen,
    /// The wait would have outlasted the pacer's `patience`.
    #[error("no turn came in time: {0}")]
    NoTurn(Refusal),
}

impl Pacer {
    /// `api` is the value of the `api` attribute, which tells one API's limits from another's.
    pub fn new(weir: Client, api: &str) -> Self {
        Self {
            // Otherwise an outage of weir would let the whole fleet call the API unpaced.
            weir: weir.when_unreachable(Unreachable::Deny),
            api: api.to_owned(),
            attempts: 4,
            backoff: Duration::from_millis(500),
            patience: Duration::from_secs(120),
            failures_to_open: 5,
            cooling: Duration::from_secs(10),
            budget: TpsBudget::new(Duration::from_secs(10), 1, 0.2),
            breaker: Mutex::default(),
        }
    }

    /// Waits until a request may be sent. The circuit is looked at on both sides of the wait: before
    /// it so as to fail at once, and after it because the circuit may have opened meanwhile.
    async fn wait_to_send(&self) -> Result<Permit, PacerError> {
        if self.breaker.lock().is_cooling(Instant::now()) {
            return Err(PacerError::CircuitOpen);
        }
        let permit = self.wait_for_turn().await?;
        if !self.breaker.lock().admit(Instant::now(), self.cooling) {
            return Err(PacerError::CircuitOpen);
        }
        Ok(permit)
    }

    async fn wait_for_turn(&self) -> Result<Permit, PacerError> {
        let started = Instant::now();
        loop {
            let refusal = match self.ask_for_turn().await {
                Ok(permit) => return Ok(permit),
                Err(refusal) => refusal,
            };
            let wait = if refusal.reason == "concurrency" {
                Some(jittered(SLOT_POLL))
            } else {
                refusal.retry_after
            };
            match wait {
                Some(wait) if started.elapsed().saturating_add(wait) <= self.patience => {
                    sleep(wait).await
                }
                _ => return Err(PacerError::NoTurn(refusal)),
            }
        }
    }

    async fn ask_for_turn(&self) -> Result<Permit, Refusal> {
        let permit = self.weir.check(Call::new().with("api", &self.api)).await?;
        // The check above may have waited for its turn, and a pause may have begun meanwhile.
        self.weir.check(self.pause_scope()).await?;
        Ok(permit)
    }

    fn pause_scope(&self) -> Call {
        Call::new().with(PAUSE, &self.api)
    }

    /// Makes every worker wait, unless they already have to wait longer.
    async fn pause_fleet(&self, length: Duration) {
        if let Err(paused) = self.weir.check(self.pause_scope()).await
            && paused.retry_after.is_some_and(|left| left > length)
        {
            return;
        }
        let report = self
            .weir
            .report_utilisation(PAUSE, self.pause_scope(), 1.0, length);
        if let Err(status) = report.await {
            tracing::warn!(
                cause = status.message(),
                "the other workers could not be told to pause"
            );
        }
    }

    /// Tells the breaker and the fleet how an attempt went. Returns the wait before a retry, or
    /// `None` if a retry is not worth making.
    async fn record_attempt(
        &self,
        attempt: u32,
        result: &Result<Response, Error>,
    ) -> Option<Duration> {
        let Ok(response) = result else {
            self.record_failure();
            return Some(self.backoff_after(attempt));
        };
        let status = response.status();
        if status.is_server_error() {
            self.record_failure();
        } else {
            self.breaker.lock().record_success();
        }
        if let Some(pause) = requested_pause(status, response.headers(), SystemTime::now()) {
            self.pause_fleet(pause).await;
            return Some(pause);
        }
        is_transient(status).then(|| self.backoff_after(attempt))
    }

    fn record_failure(&self) {
        self.breaker
            .lock()
            .record_failure(Instant::now(), self.failures_to_open, self.cooling);
    }

    fn backoff_after(&self, attempt: u32) -> Duration {
        let doublings = (attempt - 1).min(MAX_BACKOFF_DOUBLINGS);
        jittered(self.backoff.saturating_mul(1 << doublings))
    }

    /// Takes a retry out of the budget, if the wait is bearable and the circuit is closed.
    fn claim_retry(&self, wait: Duration) -> bool {
        wait <= self.patience && self.breaker.lock().is_closed() && self.budget.withdraw()
    }
}

#[async_trait::async_trait]
impl Middleware for Pacer {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, Error> {
        let may_repeat =
            request.method().is_idempotent() || request.headers().contains_key("idempotency-key");
        self.budget.deposit();
        let mut permit = self.wait_to_send().await.map_err(Error::middleware)?;
        let mut attempt = 1;
        loop {
            // A request with a streamed body cannot be cloned, and so is never repeated.
            let copy = if may_repeat && attempt < self.attempts {
                request.try_clone()
            } else {
                None
            };
            let result = next.clone().run(request, extensions).await;
            let wait = self.record_attempt(attempt, &result).await;
            match (copy, wait) {
                (Some(copy), Some(wait)) if self.claim_retry(wait) => {
                    drop(permit);
                    sleep(wait).await;
                    request = copy;
                }
                _ => return result.map(|response| with_permit(response, permit)),
            }
            permit = match self.wait_to_send().await {
                Ok(permit) => permit,
                // The API's last answer tells the caller more than the lack of a turn does.
                Err(_) => return result,
            };
            attempt += 1;
        }
    }
}

/// Whether the same request may get a better answer later.
fn is_transient(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 500 | 502..=504)
}

/// A random time up to `longest`, so that workers who wait together do not come back together.
fn jittered(longest: Duration) -> Duration {
    longest.mul_f64(fastrand::f64())
}

/// Makes the response hold the permit, and so its slot, until its body has been read or dropped.
fn with_permit(response: Response, permit: Permit) -> Response {
    // The body can only be replaced by way of `http::Response`, which loses the URL. reqwest reads
    // the URL back from a private extension, which only a builder can make.
    let with_url = http::Response::builder().url(response.url().clone());
    let (url_head, ()) = with_url.body(()).unwrap_or_default().into_parts();
    let mut response = http::Response::from(response);
    response.extensions_mut().extend(url_head.extensions);
    response
        .map(|body| Body::wrap(PermitBody::new(body, permit)))
        .into()
}
