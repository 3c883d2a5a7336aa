//! Drives weir's limiter without a server in between, and puts its answers in the test's terms.

use std::cell::Cell;
use std::sync::Arc;

use serde_json::{Value, json};
use weir::accounts;
use weir::engine::{Intent, MaxWait, Refusal, Request};
use weir::limiter::{Failure, Limiter};
use weir::secret::Secret;
use weir::server::Backend;
use weir::store::{DEFAULT_MAX_KEYS, MemoryStore, Store, TimeSource};
use weir::time::{Clock, UnixTime};

use super::call::Call;
use super::conditions::Attributes;
use super::policy::Policy;
use super::scenario::Venue;
use super::spy::Spy;
use super::ticket::Redemption;
use super::time::{MILLISECOND, Micros, timestamp, wall_clock};
use crate::support::process::Redis;
use crate::support::rig::{patient, redis_backend};
use crate::support::within;

/// A replica only estimates Redis's time, and nothing that it counts may rest on the estimate. On
/// loopback that is too good to show a mistake every time, so the test makes it worse.
const ESTIMATE_ERROR: Micros = 20 * MILLISECOND;

/// A store and a replica's state, which many scenarios share under domains of their own.
pub struct Site {
    venue: Venue,
    clock: Clock,
    store: Arc<dyn Store>,
    state: Arc<weir::limiter::Replica>,
    domains: Cell<usize>,
}

impl Site {
    /// Sites on one Redis need different prefixes.
    pub async fn open(venue: Venue, redis: &Redis, prefix: &str) -> Self {
        let clock = Clock::manual(UnixTime::from_micros(wall_clock()));
        let mut config = patient(redis);
        config.prefix = format!("{prefix}-{venue:?}");
        let backend = match venue {
            Venue::Memory => {
                let secret = Secret::random().unwrap();
                let store = MemoryStore::new(secret, clock.clone(), DEFAULT_MAX_KEYS);
                Backend::Memory(Arc::new(store))
            }
            Venue::Redis => redis_backend(config, TimeSource::Imposed(clock.clone())),
            Venue::RedisOnItsOwnClock => {
                let own_clock = Clock::system();
                redis_backend(config, TimeSource::Redis { own_clock })
            }
        };
        Self {
            venue,
            clock,
            store: backend.open().await,
            state: Arc::new(weir::limiter::Replica::new(0).unwrap()),
            domains: Cell::new(0),
        }
    }

    pub fn set_time(&self, now: Micros) {
        self.clock.set(UnixTime::from_micros(now));
    }
}

/// The reason of a refusal, and the limit that it names.
pub type Cause = (&'static str, Option<String>);

#[derive(Debug)]
pub struct Checked {
    pub refusal: Option<Cause>,
    pub would_refuse: Option<Cause>,
    pub delay: Micros,
    pub ticket: Option<String>,
}

pub struct Replica {
    pub spy: Arc<Spy>,
    limiter: Limiter,
    domain: String,
}

fn compile(policy: &Policy, domain: &str) -> Option<Arc<weir::policy::Policy>> {
    let compiled = weir::policy::Policy::parse(&policy.text(domain));
    compiled.ok().map(Arc::new)
}

fn cause(refusal: &Refusal) -> Cause {
    let limit = refusal.limit.map(|limit| limit.name.clone());
    (refusal.cause.name(), limit)
}

/// An error is an answer that no ticket of weir's own should get.
fn redemption(failure: Failure) -> Result<Redemption, String> {
    match failure {
        Failure::Expired => Ok(Redemption::Expired),
        Failure::Closed => Ok(Redemption::Repeated),
        other => Err(other.to_string()),
    }
}

impl Replica {
    /// None if the policy does not compile.
    pub async fn start(site: &Site, policy: &Policy) -> Option<Self> {
        let domain = format!("api-{}", site.domains.replace(site.domains.get() + 1));
        let estimate_error = match site.venue {
            Venue::RedisOnItsOwnClock => ESTIMATE_ERROR,
            Venue::Memory | Venue::Redis => 0,
        };
        let spy = Arc::new(Spy::on(site.store.clone(), estimate_error));
        let limiter = Limiter::new(compile(policy, &domain)?, spy.clone(), site.state.clone());
        // The scenario before may have found a fault that costs the connection to Redis.
        within(30, "the settings load", async || {
            limiter.follow_settings().await.is_ok()
        })
        .await;
        Some(Self {
            spy,
            limiter,
            domain,
        })
    }

    /// Says whether the policy compiled. If not, the old one stays.
    pub fn reload(&mut self, policy: &Policy) -> bool {
        let Some(compiled) = compile(policy, &self.domain) else {
            return false;
        };
        self.limiter = self.limiter.with_policy(compiled);
        true
    }

    fn request<'a>(&'a self, attributes: &Attributes) -> Request<'a> {
        let entries = attributes.iter().map(|(name, value)| (*name, *value));
        Request::with(&self.domain, entries)
    }

    pub async fn check(&self, call: &Call) -> Checked {
        let mut request = self.request(&call.attributes);
        request.hits = call.hits;
        if let Some(wait) = call.books_within {
            request.max_wait = MaxWait::Queues(wait);
        }
        let decision = self.limiter.check(&request, None).await;
        Checked {
            refusal: decision.refusal.as_ref().map(cause),
            would_refuse: decision.would_refuse.as_deref().map(cause),
            delay: decision.delay,
            ticket: decision.ticket,
        }
    }

    pub async fn finish(&self, ticket: &str, report: &Attributes) -> Result<Redemption, String> {
        let report = self.request(report);
        match self.limiter.finish(ticket.as_bytes(), &report, None).await {
            Ok(finished) if finished.repeated => Ok(Redemption::Repeated),
            Ok(_) => Ok(Redemption::Accepted),
            Err(failure) => redemption(failure),
        }
    }

    pub async fn renew(&self, ticket: &str) -> Result<Redemption, String> {
        match self.limiter.renew(ticket.as_bytes(), None).await {
            Ok(()) => Ok(Redemption::Accepted),
            Err(failure) => redemption(failure),
        }
    }

    pub async fn charge(&self, call: &Call) -> Result<(), Failure> {
        self.amend(call, Intent::Charge).await
    }

    pub async fn refund(&self, call: &Call) -> Result<(), Failure> {
        self.amend(call, Intent::Refund).await
    }

    async fn amend(&self, call: &Call, intent: Intent) -> Result<(), Failure> {
        let mut request = self.request(&call.attributes);
        request.intent = intent;
        self.limiter.amend(&request, None).await?;
        Ok(())
    }

    pub async fn report_utilisation(
        &self,
        call: &Call,
        limit: &str,
        percent: u64,
        life: Micros,
    ) -> Result<(), Failure> {
        let request = self.request(&call.attributes);
        let utilisation = percent as f64 / 100.0;
        self.limiter
            .report_utilisation(&request, limit, utilisation, life, None)
            .await
    }

    /// What usage reports say that a caller on this route has used, by the name of the limit.
    pub async fn usage(&self, call: &Call, route: &str, limits: &[&str]) -> Vec<(String, u64)> {
        let domain = self
            .limiter
            .policy()
            .domain(self.domain.as_bytes())
            .unwrap();
        let request = self.request(&call.attributes);
        let is_wanted = |limit: &weir::policy::Limit| limits.contains(&&*limit.name);
        let counters = accounts::find_counters(&self.limiter, domain, &request, is_wanted).unwrap();
        let on_route: Vec<_> = counters
            .iter()
            .filter(|counter| counter.route.is_none_or(|counted| counted.name == route))
            .collect();
        // The spy has noted the cause of a failure.
        let usages = accounts::usage(&self.limiter, &on_route)
            .await
            .unwrap_or_default();
        let mut used = Vec::new();
        for (counter, usage) in on_route.iter().zip(usages) {
            used.push((counter.limit.name.clone(), usage.current.used));
        }
        used
    }

    pub async fn set_plan(&self, tenant: &str, plan: Option<&str>, expires: Option<Micros>) {
        let name = json!({ "plan": [self.domain, tenant] });
        let value = plan.map(|plan| json!({ "plan": plan }));
        self.set(name, value, expires).await;
    }

    pub async fn set_override(
        &self,
        tenant: &str,
        limit: &str,
        json: Option<String>,
        expires: Option<Micros>,
    ) {
        let name = json!({ "override": [self.domain, tenant, limit] });
        let value = json.map(|json| serde_json::from_str(&json).unwrap());
        self.set(name, value, expires).await;
    }

    /// Writes a setting in the stored format, or without a value removes it.
    async fn set(&self, name: Value, value: Option<Value>, expires: Option<Micros>) {
        let expires_at = expires.map(timestamp);
        let stored = value.map(|value| json!({ "value": value, "expires_at": expires_at }));
        let change = (name.to_string(), stored.as_ref().map(Value::to_string));
        self.limiter.change_settings(vec![change]).await.unwrap();
    }
}
