//! Counters in Redis, shared by all replicas.

mod batch;
mod config;
mod connection;
mod cross_shard;
mod directory;
mod discovery;
mod names;
mod script;
mod topology;

use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout_at;

pub use config::{DEFAULT_PREFIX, Login, RedisConfig, TlsFiles};

use super::local::refusal_cache::{Advice, RefusalCache};
use super::{Group, Health, Outcome, PAGE, SHARDS, Store, StoreError, Verdict, View};
use crate::secret::Secret;
use crate::time::{Micros, micros};
use connection::Answer;
use names::Names;
use topology::{Routes, Topology};

/// A connection to each node, and the tasks that tend them on the runtime that started it.
pub struct RedisStore(Arc<Inner>);

struct Inner {
    shared: Arc<Shared>,
    routes: ArcSwap<Routes>,
    known: Mutex<Known>,
    floods: RefusalCache,
}

/// What the links need too.
struct Shared {
    config: RedisConfig,
    names: Names,
    /// Has the keeper look for the nodes again soon.
    trouble: Notify,
}

/// What Redis last said.
struct Known {
    secret: Secret,
    /// Whether the other replicas have this secret. None until Redis has told.
    agreed: Option<bool>,
    replicas: u64,
    time: Estimate,
    /// Why there is no link, or no agreement.
    unfound: String,
}

/// A node's time, and the moment at which it was asked for. Counting from the question makes the
/// estimate run ahead, so a slow answer never makes the next batch look late.
#[derive(Clone, Copy)]
struct Estimate(Micros, Instant);

impl Estimate {
    fn at(self, moment: Instant) -> Micros {
        self.0 + micros(moment.saturating_duration_since(self.1))
    }
}

impl RedisStore {
    /// Returns after the first attempt to connect, and keeps trying if that failed.
    pub async fn start(config: RedisConfig) -> Self {
        let known = Known {
            secret: config.secret.unwrap_or(config.offered_secret),
            agreed: None,
            replicas: 1,
            time: Estimate(config.clock.now(), Instant::now()),
            unfound: String::new(),
        };
        let floods = RefusalCache::new(
            config.refunds.clone(),
            config.impose_clock.then(|| config.clock.clone()),
        );
        let shared = Arc::new(Shared {
            names: Names::new(&config.prefix),
            config,
            trouble: Notify::new(),
        });
        let store = Arc::new(Inner {
            shared,
            routes: ArcSwap::default(),
            known: Mutex::new(known),
            floods,
        });
        let mut keeper = Topology::new(&store);
        keeper.tend(&store).await;
        tokio::spawn(keeper.run(Arc::downgrade(&store)));
        Self(store)
    }
}

impl Store for RedisStore {
    fn view(&self) -> View {
        let (now, sharded) = (self.0.now(), self.0.routes.load().clustered);
        let known = self.0.known.lock();
        let secret_is_provisional = known.agreed.is_none() && self.0.shared.config.secret.is_none();
        View {
            now,
            secret: known.secret,
            secret_is_provisional,
            replicas: known.replicas,
            sharded,
        }
    }

    fn health(&self) -> Health {
        self.0.health()
    }

    fn may_evict(&self) -> bool {
        self.0
            .routes
            .load()
            .links()
            .flatten()
            .any(|link| link.may_evict())
    }

    fn apply(
        &self,
        group: Arc<Group>,
        deadline: Option<Instant>,
    ) -> BoxFuture<'_, Result<Outcome, StoreError>> {
        let patience = Instant::now() + self.0.shared.config.timeout;
        Box::pin(self.0.apply(
            group,
            deadline.map_or(patience, |deadline| deadline.min(patience)),
        ))
    }

    fn correct_locally(&self, group: &Group, weight: u64) -> Result<Outcome, StoreError> {
        self.0.correct_locally(group, weight)
    }
}

impl Inner {
    fn now(&self) -> Micros {
        let config = &self.shared.config;
        if config.impose_clock {
            config.clock.now()
        } else {
            self.known.lock().time.at(Instant::now())
        }
    }

    /// Keys made with a secret that the others lack would be counted apart from theirs.
    fn has_secret(&self) -> bool {
        self.known
            .lock()
            .agreed
            .unwrap_or(self.shared.config.secret.is_some())
    }

    fn health(&self) -> Health {
        let routes = self.routes.load();
        let fault = routes.links().flatten().find_map(|link| link.fault());
        let is_whole = routes.links().all(|link| link.is_some()) && self.has_secret();
        let known = self.known.lock();
        match fault {
            _ if known.agreed == Some(false) => Health::WrongSecret,
            Some(cause) => Health::Down(cause),
            None if is_whole => Health::Up,
            None if known.unfound.is_empty() => Health::Down("some slots have no node".into()),
            None => Health::Down(known.unfound.clone()),
        }
    }

    async fn apply(
        self: &Arc<Self>,
        group: Arc<Group>,
        deadline: Instant,
    ) -> Result<Outcome, StoreError> {
        let turn = match self.floods.advise(&group, deadline).await {
            Advice::Repeat(refusal) => return Ok(refusal),
            Advice::Ask(turn) => turn,
        };
        let is_on_one_node = !self.routes.load().clustered
            || group.keys().all(|(key, _)| key.shard() == group.shard());
        let outcome = if is_on_one_node {
            self.apply_on_one_node(&group, deadline).await
        } else if group.claim.is_some() {
            Box::pin(self.finish_in_parts(&group, deadline)).await
        } else {
            Box::pin(self.check_in_parts(&group, deadline)).await
        };
        self.floods.note(turn, &group, outcome.as_ref().ok());
        outcome
    }

    /// On a timeout it also returns the answer that is still to come.
    async fn ask(
        &self,
        group: Arc<Group>,
        deadline: Instant,
    ) -> Result<Outcome, (StoreError, Option<Answer>)> {
        let sent = match self.routes.load().link(group.shard()) {
            Some(link) if self.has_secret() => link.send(group, deadline),
            _ => Err(StoreError::Down),
        };
        let mut answer = sent.map_err(|error| (error, None))?;
        match timeout_at(deadline.into(), &mut answer).await {
            Ok(answer) => answer
                .unwrap_or(Err(StoreError::Lost))
                .map_err(|error| (error, None)),
            Err(_) => Err((StoreError::Timeout, Some(answer))),
        }
    }

    async fn apply_on_one_node(
        self: &Arc<Self>,
        group: &Arc<Group>,
        deadline: Instant,
    ) -> Result<Outcome, StoreError> {
        let (error, pending) = match self.ask(group.clone(), deadline).await {
            Ok(outcome) => return Ok(outcome),
            Err(failure) => failure,
        };
        let mut local = Err(error);
        if group.falls_back {
            let replicas = self.known.lock().replicas;
            let brief_slots = replicas > 1 || self.routes.load().clustered;
            local = self
                .shared
                .config
                .fallback
                .apply(group, replicas, brief_slots, || self.now());
        }
        let passed = local
            .as_ref()
            .is_ok_and(|local| local.verdict == Verdict::Admitted);
        match pending {
            None => self.reconcile(group, Err(error), passed),
            Some(answer) => {
                let (store, group) = (self.clone(), group.clone());
                tokio::spawn(async move {
                    store.reconcile(
                        &group,
                        answer.await.unwrap_or(Err(StoreError::Lost)),
                        passed,
                    )
                });
            }
        }
        local.map(|local| Outcome {
            fault: Some(error),
            ..local
        })
    }

    /// Squares what Redis did in the end with what the caller was told without it. What may have
    /// been applied is never sent again, but for a claim, which Redis takes only once.
    fn reconcile(&self, group: &Group, in_redis: Result<Outcome, StoreError>, passed: bool) {
        let fallback = &self.shared.config.fallback;
        match in_redis {
            Ok(_) if group.is_correction() => {}
            // A call that passed without Redis got no ticket for Redis's slots.
            Ok(outcome) if outcome.verdict == Verdict::Admitted => {
                fallback.retry(group.undoing(&outcome, passed))
            }
            Err(StoreError::Lost) if group.claim.is_none() => {}
            Err(_) if group.is_correction() => fallback.retry(group.clone()),
            _ if passed => fallback.record_debt(group, self.now()),
            _ => {}
        }
    }

    fn correct_locally(&self, group: &Group, weight: u64) -> Result<Outcome, StoreError> {
        let fallback = &self.shared.config.fallback;
        let outcome = fallback.apply(group, weight, false, || self.now())?;
        if outcome.verdict == Verdict::Admitted {
            fallback.record_debt(group, outcome.now);
        }
        Ok(outcome)
    }

    /// Sends each shard that is usable what it has missed.
    async fn catch_up(self: &Arc<Self>) {
        let is_usable = |shard: &usize| {
            self.has_secret()
                && self
                    .routes
                    .load()
                    .link(*shard)
                    .is_some_and(|link| link.fault().is_none())
        };
        let now = self.now();
        let secret = self.known.lock().secret;
        let missed: Vec<_> = (0..SHARDS)
            .filter(is_usable)
            .flat_map(|shard| self.shared.config.fallback.take_backlog(shard, secret, now))
            .collect();
        for page in missed.chunks(PAGE) {
            let deadline = Instant::now() + self.shared.config.timeout;
            join_all(
                page.iter()
                    .map(|group| self.apply(Arc::new(group.clone()), deadline)),
            )
            .await;
        }
    }
}
