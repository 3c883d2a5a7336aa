//! Being a good caller of someone else's API, as one of a fleet of workers.

use std::time::{Duration, Instant, SystemTime};

use http::header::RETRY_AFTER;
use http::{Extensions, StatusCode};
use parking_lot::Mutex;
use reqwest::{Body, Request, Response, ResponseBuilderExt};
use reqwest_middleware::{Error, Middleware, Next};
use tokio::time::sleep;
use tower::retry::budget::{Budget, TpsBudget};

use super::permit::Permitted;
use super::{Call, Client, Permit, Refusal, Unreachable};

/// The `utilisation` limit, and its attribute, through which workers tell each other to pause.
const PAUSE: &str = "pause";
/// A slot comes back when a call ends, which is usually long before its hold is up.
const SLOT_POLL: Duration = Duration::from_millis(250);

/// Middleware for `reqwest-middleware` that paces requests by limits that all workers share, and
/// retries them with care. config/outbound.yaml is its policy.
pub struct Pacer {
    weir: Client,
    api: String,
    /// Of one request, the first included.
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

#[derive(Default)]
struct Breaker {
    failures: u32,
    open_until: Option<Instant>,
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
            // Or the whole fleet would call the API unpaced.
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

    /// The pause is looked at last, since it may have begun during the wait for the turn.
    async fn take_turn(&self) -> Result<Permit, PacerError> {
        let started = Instant::now();
        loop {
            let turn = async {
                let permit = self.weir.check(Call::new().with("api", &self.api)).await?;
                self.weir.check(self.pause_scope()).await.map(|_| permit)
            };
            let refusal = match turn.await {
                Ok(permit) => return Ok(permit),
                Err(refusal) => refusal,
            };
            let wait = if refusal.reason == "concurrency" {
                Some(SLOT_POLL.mul_f64(fastrand::f64()))
            } else {
                refusal.retry_after
            };
            match wait.filter(|wait| started.elapsed() + *wait <= self.patience) {
                Some(wait) => sleep(wait).await,
                None => return Err(PacerError::NoTurn(refusal)),
            }
        }
    }

    fn pause_scope(&self) -> Call {
        Call::new().with(PAUSE, &self.api)
    }

    async fn pause_fleet(&self, length: Duration) {
        let standing = self
            .weir
            .check(self.pause_scope())
            .await
            .err()
            .and_then(|paused| paused.retry_after);
        if standing.is_none_or(|standing| standing <= length)
            && let Err(status) = self
                .weir
                .report_utilisation(PAUSE, self.pause_scope(), 1.0, length)
                .await
        {
            tracing::warn!(
                cause = status.message(),
                "the other workers could not be told to pause"
            );
        }
    }

    /// The circuit may open during the wait for the turn.
    async fn clearance(&self) -> Result<Permit, PacerError> {
        if self
            .breaker
            .lock()
            .open_until
            .is_some_and(|until| Instant::now() < until)
        {
            return Err(PacerError::CircuitOpen);
        }
        let permit = self.take_turn().await?;
        self.pass_breaker().map(|()| permit)
    }

    fn pass_breaker(&self) -> Result<(), PacerError> {
        let (mut breaker, now) = (self.breaker.lock(), Instant::now());
        match &mut breaker.open_until {
            Some(until) if now < *until => return Err(PacerError::CircuitOpen),
            // This request is the trial, and the others wait for its result.
            Some(until) => *until = now + self.cooling,
            None => {}
        }
        Ok(())
    }

    fn tell_breaker(&self, failed: bool) {
        let mut breaker = self.breaker.lock();
        breaker.failures = if failed {
            breaker.failures.saturating_add(1)
        } else {
            0
        };
        breaker.open_until =
            (breaker.failures >= self.failures_to_open).then(|| Instant::now() + self.cooling);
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
        let (mut attempt, mut permit) = (0, self.clearance().await.map_err(Error::middleware)?);
        loop {
            attempt += 1;
            // A streamed body cannot be sent twice.
            let spare = request
                .try_clone()
                .filter(|_| may_repeat && attempt < self.attempts);
            let result = next.clone().run(request, extensions).await;

            let status = result.as_ref().ok().map(Response::status);
            self.tell_breaker(status.is_none_or(|status| status.is_server_error()));
            let is_passing_trouble =
                status.is_none_or(|status| matches!(status.as_u16(), 408 | 429 | 500 | 502..=504));
            let asked = result.as_ref().ok().and_then(retry_after);
            if let Some(length) = asked {
                self.pause_fleet(length).await;
            }
            let wait = asked.unwrap_or_else(|| {
                self.backoff
                    .saturating_mul(1 << (attempt - 1).min(8))
                    .mul_f64(fastrand::f64())
            });
            let is_worth_it = is_passing_trouble
                && wait <= self.patience
                && self.breaker.lock().open_until.is_none();
            let Some(spare) = spare.filter(|_| is_worth_it && self.budget.withdraw()) else {
                return result.map(|response| holding(response, permit));
            };
            drop(permit);
            sleep(wait).await;
            let Ok(next_permit) = self.clearance().await else {
                return result;
            };
            (request, permit) = (spare, next_permit);
        }
    }
}

/// The slot is held until the body has been read or dropped.
fn holding(response: Response, permit: Permit) -> Response {
    let located = http::Response::builder()
        .url(response.url().clone())
        .body(())
        .unwrap_or_default();
    let mut response = http::Response::from(response);
    response
        .extensions_mut()
        .extend(located.into_parts().0.extensions);
    response
        .map(|body| {
            Body::wrap(Permitted {
                body,
                _permit: permit,
            })
        })
        .into()
}

/// As seconds or as a date.
fn retry_after(response: &Response) -> Option<Duration> {
    let asks_to_wait = matches!(
        response.status(),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE
    );
    let text = response
        .headers()
        .get(RETRY_AFTER)
        .filter(|_| asks_to_wait)?
        .to_str()
        .ok()?
        .trim();
    let until_date = || {
        Some(
            httpdate::parse_http_date(text)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        )
    };
    text.parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(until_date)
}
