//! Counters in Redis, shared by all replicas.

mod batch;
mod directory;
mod link;
mod script;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use redis::IntoConnectionInfo;
use redis::io::tcp::TcpSettings;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};

use super::{FORMAT_VERSION, Group, Health, Outcome, Store, StoreError, View};
use crate::secret::Secret;
use crate::time::{Clock, Micros, micros};

pub const DEFAULT_PREFIX: &str = "weir";
pub const DEFAULT_TIMEOUT: Duration = Duration::from_millis(50);

const QUEUE_LENGTH: usize = 65_536;

/// How to reach Redis. Stores started from clones of one config count as one replica.
#[derive(Clone)]
pub struct RedisConfig {
    client: redis::Client,
    replica: u64,
    /// Offered to the store if it has no secret yet.
    offered_secret: Secret,
    /// A secret that all replicas were given. Only its fingerprint is stored.
    pub secret: Option<Secret>,
    pub prefix: String,
    /// The longest that a call waits for Redis.
    pub timeout: Duration,
    /// The replica's clock, which serves until Redis has told its time.
    pub clock: Clock,
    /// Makes Redis count by `clock` instead of its own, for simulations and tests.
    pub impose_clock: bool,
}

impl RedisConfig {
    pub fn new(url: &str) -> io::Result<Self> {
        let info = url.into_connection_info().map_err(io::Error::other)?;
        let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        Ok(Self {
            client: redis::Client::open(info).map_err(io::Error::other)?,
            replica: getrandom::u64().map_err(io::Error::other)?,
            offered_secret: Secret::random()?,
            secret: None,
            prefix: DEFAULT_PREFIX.to_owned(),
            timeout: DEFAULT_TIMEOUT,
            clock: Clock::system(),
            impose_clock: false,
        })
    }
}

/// One connection to Redis, and the task that fills its batches.
pub struct RedisStore {
    shared: Arc<Shared>,
    queue: mpsc::Sender<Job>,
}

struct Shared {
    config: RedisConfig,
    key_prefix: String,
    known: Mutex<Known>,
}

/// What Redis last said.
struct Known {
    health: Health,
    connection: Option<redis::aio::MultiplexedConnection>,
    secret: Secret,
    replicas: u64,
    /// Redis's time, and the moment at which it was asked for. Counting from the question makes
    /// the estimate run ahead, so a slow answer never makes the next batch look late.
    time: (Micros, Instant),
}

struct Job {
    group: Arc<Group>,
    deadline: Instant,
    reply: oneshot::Sender<Result<Outcome, StoreError>>,
}

impl RedisStore {
    /// Returns after the first attempt to connect, and keeps trying if that failed.
    pub async fn start(config: RedisConfig) -> Self {
        let known = Known {
            health: Health::Down(String::new()),
            connection: None,
            secret: config.secret.unwrap_or(config.offered_secret),
            replicas: 1,
            time: (config.clock.now(), Instant::now()),
        };
        let key_prefix = format!("{}:{FORMAT_VERSION}:", config.prefix);
        let shared = Arc::new(Shared { config, key_prefix, known: Mutex::new(known) });
        let (queue, jobs) = mpsc::channel(QUEUE_LENGTH);
        let connection = link::connect(&shared).await;
        tokio::spawn(link::run(shared.clone(), connection, jobs));
        Self { shared, queue }
    }

    fn meta_connection(&self) -> Result<redis::aio::MultiplexedConnection, StoreError> {
        let known = self.shared.known.lock();
        known.connection.clone().filter(|_| known.health == Health::Up).ok_or(StoreError::Down)
    }
}

impl Shared {
    fn meta_key(&self, name: &str) -> String {
        format!("{}{{meta}}{name}", self.key_prefix)
    }
}

impl Known {
    fn time_at(&self, moment: Instant) -> Micros {
        self.time.0 + micros(moment.saturating_duration_since(self.time.1))
    }
}

impl Store for RedisStore {
    fn view(&self) -> View {
        let (config, known) = (&self.shared.config, self.shared.known.lock());
        let now =
            if config.impose_clock { config.clock.now() } else { known.time_at(Instant::now()) };
        View { now, secret: known.secret, replicas: known.replicas }
    }

    fn health(&self) -> Health {
        self.shared.known.lock().health.clone()
    }

    fn apply(
        &self,
        group: Arc<Group>,
        deadline: Option<Instant>,
    ) -> BoxFuture<'_, Result<Outcome, StoreError>> {
        Box::pin(async move {
            if self.shared.known.lock().health != Health::Up {
                return Err(StoreError::Down);
            }
            let patience = Instant::now() + self.shared.config.timeout;
            let deadline = deadline.map_or(patience, |deadline| deadline.min(patience));
            let (reply, answer) = oneshot::channel();
            self.queue.try_send(Job { group, deadline, reply }).map_err(|error| match error {
                TrySendError::Full(_) => StoreError::Overloaded,
                TrySendError::Closed(_) => StoreError::Down,
            })?;
            let answer = tokio::time::timeout_at(deadline.into(), answer).await;
            answer.map_err(|_| StoreError::Timeout)?.map_err(|_| StoreError::Down)?
        })
    }
}
