//! Three replicas in this process, on one store and on a clock that the test moves.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use weir::compat::Ruleset;
use weir::policy::{KeyDigest, Policy};
use weir::secret::Secret;
use weir::server::{Addresses, Backend, Server, Settings};
use weir::store::{DEFAULT_MAX_KEYS, MemoryStore, RedisBackend, RedisConfig, TimeSource};
use weir::time::{Clock, Micros, UnixTime};

use super::client::{Answer, Client, attributes};
use super::process::Redis;
use super::within;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StoreKind {
    Memory,
    Redis,
}

pub fn time(text: &str) -> UnixTime {
    let timestamp: jiff::Timestamp = format!("{text}Z").parse().unwrap();
    timestamp.into()
}

/// Where every rig's clock starts.
pub const NOON: &str = "2028-01-10T12:00:00";

pub struct TestStore {
    pub clock: Clock,
    pub redis: Option<Redis>,
    memory: Arc<MemoryStore>,
}

impl TestStore {
    pub fn new(kind: StoreKind) -> Self {
        Self::on((kind == StoreKind::Redis).then(Redis::start))
    }

    pub fn on(redis: Option<Redis>) -> Self {
        let clock = Clock::manual(time(NOON));
        let memory = Arc::new(MemoryStore::new(
            Secret::random().unwrap(),
            clock.clone(),
            DEFAULT_MAX_KEYS,
        ));
        Self {
            clock,
            redis,
            memory,
        }
    }

    /// For one more replica.
    pub fn backend(&self) -> Backend {
        let Some(redis) = &self.redis else {
            return Backend::Memory(self.memory.clone());
        };
        let time = TimeSource::Imposed(self.clock.clone());
        redis_backend(patient(redis), time)
    }
}

pub fn redis_backend(config: RedisConfig, time: TimeSource) -> Backend {
    let mut redis = RedisBackend::new(config).unwrap();
    redis.time = time;
    Backend::Redis(Box::new(redis))
}

/// A busy test machine must not look like an outage.
pub fn patient(redis: &Redis) -> RedisConfig {
    let mut config = RedisConfig::new(&redis.url(), DEFAULT_MAX_KEYS).unwrap();
    config.timeout = Duration::from_secs(30);
    config
}

/// A policy may leave out `domain: api`.
pub fn whole(policy: &str) -> String {
    let indent = policy
        .lines()
        .find(|line| !line.is_empty())
        .map_or(0, |line| line.len() - line.trim_start().len());
    let lines: Vec<&str> = policy
        .lines()
        .map(|line| line.get(indent..).unwrap_or(""))
        .collect();
    format!(
        "{}{}\n",
        if policy.contains("domain:") {
            ""
        } else {
            "domain: api\n"
        },
        lines.join("\n")
    )
}

pub fn parse(policy: &str) -> Policy {
    Policy::parse(&whole(policy)).unwrap_or_else(|error| panic!("{error}"))
}

/// As [`parse`], but for both dialects.
fn ruleset(policy: &str) -> Ruleset {
    Ruleset::parse(&whole(policy), Default::default()).unwrap_or_else(|error| panic!("{error}"))
}

pub fn settings(backend: Backend) -> Settings {
    let any = ([127, 0, 0, 1], 0).into();
    Settings {
        workers: NonZeroUsize::MIN,
        ..Settings::new(
            backend,
            Addresses {
                grpc: any,
                http: any,
                admin: any,
            },
        )
    }
}

pub async fn replica(policy: &str, settings: Settings) -> (Server, Client) {
    let server = Server::start(ruleset(policy), settings).await.unwrap();
    let Addresses { grpc, http, admin } = server.addresses;
    (server, Client::new(grpc.port(), http.port(), admin.port()))
}

pub struct Rig {
    pub replicas: Vec<(Server, Client)>,
    pub store: TestStore,
    turn: Cell<usize>,
}

impl Rig {
    pub async fn start(kind: StoreKind, policy: &str) -> Self {
        Self::on(TestStore::new(kind), policy).await
    }

    pub async fn on(store: TestStore, policy: &str) -> Self {
        let mut replicas = Vec::new();
        for _ in 0..3 {
            replicas.push(replica(policy, settings(store.backend())).await);
        }
        Self {
            replicas,
            store,
            turn: Cell::new(0),
        }
    }

    pub async fn in_memory(policy: &str) -> Self {
        Self::start(StoreKind::Memory, policy).await
    }

    pub fn set_policy(&self, policy: &str) {
        for (server, _) in &self.replicas {
            server.set_policy(ruleset(policy));
        }
    }

    /// Takes a time of the rig's first day, or a date and a time.
    pub fn at(&self, when: &str) {
        let full = if when.contains('T') {
            when.into()
        } else {
            format!("{}{when}", &NOON[..11])
        };
        self.store.clock.set(time(&full));
    }

    pub fn advance(&self, span: Micros) {
        self.store.clock.advance(span);
    }

    /// Each replica in turn.
    pub fn next(&self) -> &Client {
        let turn = self.turn.get();
        self.turn.set(turn + 1);
        let (_, client) = &self.replicas[turn % self.replicas.len()];
        client
    }

    pub async fn check(&self, call: &str) -> Answer {
        self.next().check(call).await
    }

    pub async fn passes(&self, calls: usize, call: &str) -> usize {
        let mut passed = 0;
        for _ in 0..calls {
            passed += usize::from(self.check(call).await.passed());
        }
        passed
    }

    pub async fn finish(&self, checked: &Answer, report: &str) -> Answer {
        self.next()
            .post(
                "/v1/finish",
                json!({ "ticket": checked.ticket(), "attributes": attributes(report) }),
            )
            .await
    }

    /// Posts to `/v1/charge` or `/v1/refund`.
    pub async fn amend(&self, verb: &str, call: &str) -> Answer {
        self.next()
            .post(
                &format!("/v1/{verb}"),
                json!({ "domain": "api", "attributes": attributes(call) }),
            )
            .await
    }

    /// Changes a setting on one replica, and waits for the others to apply it by themselves.
    pub async fn set(&self, line: &str, body: Value) {
        let answer = self.next().admin(line, body).await;
        assert_eq!(answer.status, 204, "{answer:?}");
        // Showing a tenant would fetch the settings, so this looks for a later change in decisions.
        let marker = self.turn.get().to_string();
        let revoked = json!([{ "digest": KeyDigest::of(marker.as_bytes()), "tenant": "marker", "revoked": true }]);
        self.next().admin("POST keys", revoked).await;
        for (_, client) in &self.replicas {
            within(2, "every replica has the change", async || {
                client
                    .check(&format!("api_key={marker}"))
                    .await
                    .text
                    .contains("revoked")
            })
            .await;
        }
    }

    pub async fn metric(&self, query: &str) -> f64 {
        let mut sum = 0.0;
        for (_, client) in &self.replicas {
            sum += client.metric(query).await;
        }
        sum
    }
}
