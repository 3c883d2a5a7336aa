//! A running replica: its ports, its worker threads and its upkeep.

mod background;
mod connection;
mod fingerprint;
mod http2;
mod listen;
mod reload;
mod tls;
mod unvectored;
mod worker;

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tonic_health::server::HealthReporter;

pub use connection::Port;
pub use listen::Addresses;
pub use reload::PolicyFiles;
pub use tls::TlsSettings;

use crate::api::Live;
use crate::api::admin::{self, Access};
use crate::api::http::Readiness;
use crate::compat::{Mapper, Probes, Ruleset, Stats, Statsd};
use crate::limiter::{DEFAULT_MAX_HELD, Replica};
use crate::store::{MemoryStore, RedisConfig, RedisStore, Store};
use crate::telemetry::Announcer;
use background::{Steward, Upkeep};
use connection::{Connections, Phase, Service};
use listen::Listener;
use tls::Tls;
use worker::Worker;

pub const DEFAULT_MAX_CONNECTIONS: u32 = 10_000;

/// Nobody's request waits for the admin port or for upkeep.
const CONTROL_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest that calls in flight can hold up the end.
const CLOSING_TIME: Duration = Duration::from_secs(15);

pub struct Settings {
    pub backend: Backend,
    pub addresses: Addresses,
    pub workers: NonZeroUsize,
    /// The most gateway calls that wait for their turn at once.
    pub max_held: usize,
    /// On each port.
    pub max_connections: u32,
    pub max_connection_age: Duration,
    pub tls: Option<TlsSettings>,
    pub admin_token: Option<String>,
    pub webhook: Option<reqwest::Url>,
    pub probes: Probes,
    pub statsd: Option<Statsd>,
    /// A further address for the metrics, and their path there.
    pub extra_metrics: Option<(SocketAddr, String)>,
    pub mapper: Option<Mapper>,
}

impl Settings {
    pub fn new(backend: Backend, addresses: Addresses) -> Self {
        Self {
            backend,
            addresses,
            workers: std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            max_held: DEFAULT_MAX_HELD,
            max_connections: DEFAULT_MAX_CONNECTIONS,
            max_connection_age: Duration::from_secs(300),
            tls: None,
            admin_token: None,
            webhook: None,
            probes: Probes::default(),
            statsd: None,
            extra_metrics: None,
            mapper: None,
        }
    }
}

#[derive(Clone)]
pub enum Backend {
    Memory(Arc<MemoryStore>),
    Redis(Box<RedisConfig>),
}

impl Backend {
    /// Redis gets connections that the calling runtime drives.
    pub async fn open(&self) -> Arc<dyn Store> {
        match self {
            Self::Memory(store) => store.clone(),
            Self::Redis(config) => Arc::new(RedisStore::start(*config.clone()).await),
        }
    }

    fn for_control(mut self) -> Self {
        if let Self::Redis(config) = &mut self {
            config.timeout = config.timeout.max(CONTROL_TIMEOUT);
        }
        self
    }
}

/// What every worker is given.
#[derive(Clone)]
struct Common {
    backend: Backend,
    replica: Arc<Replica>,
    stats: Arc<Stats>,
    health: HealthReporter,
    readiness: watch::Receiver<Readiness>,
    connections: Connections,
}

pub struct Server {
    pub addresses: Addresses,
    /// Its limiter serves the admin port too, so that such work never queues in front of decisions.
    steward: Arc<Steward>,
    workers: Vec<Worker>,
    phase: watch::Sender<Phase>,
    /// All are free when no gRPC or HTTP connection is open.
    places: [(Arc<Semaphore>, u32); 2],
    listeners: JoinSet<()>,
    tasks: JoinSet<()>,
}

impl Server {
    /// Returns once the ports answer, whether or not the store does.
    pub async fn start(rules: impl Into<Ruleset>, settings: Settings) -> io::Result<Self> {
        let Settings {
            backend,
            mut addresses,
            max_connections,
            ..
        } = settings;
        let grpc = Listener::bind(Port::Grpc, &mut addresses.grpc, max_connections).await?;
        let http = Listener::bind(Port::Http, &mut addresses.http, max_connections).await?;
        let admin = Listener::bind(Port::Admin, &mut addresses.admin, max_connections).await?;
        let tls = settings.tls.map(Tls::new).transpose()?.map(Arc::new);

        let rules = rules.into();
        let replica = Arc::new(Replica::new(settings.max_held)?);
        let mapper = settings.mapper.map_or_else(Mapper::standard, Ok)?;
        let stats = Arc::new(Stats::new(mapper));
        if rules.descriptors.domains().next().is_some() {
            stats.count_load();
        }
        let (announce, readiness) = watch::channel(Readiness {
            ready: false,
            healthy: true,
            state: "starting".into(),
        });
        let phase = watch::Sender::new(Phase::Serving);
        let connections = Connections {
            phase: phase.subscribe(),
            max_age: settings.max_connection_age,
            tls: tls.clone(),
        };
        let common = Common {
            backend,
            replica: replica.clone(),
            stats: stats.clone(),
            health: HealthReporter::new(),
            readiness,
            connections,
        };
        let workers = (0..settings.workers.get())
            .map(|number| Worker::start(number, rules.clone(), common.clone()));
        let for_control = common.backend.clone().for_control();
        let (workers, store) = tokio::join!(try_join_all(workers), for_control.open());
        let workers = workers?;
        let control = Live::new(rules, store, replica.clone(), stats);

        let steward = Arc::new(Steward {
            control: control.clone(),
            announcer: Announcer::new(replica.clone(), settings.webhook)?,
            statsd: settings.statsd.map(Into::into),
        });
        let limiters = workers.iter().map(|worker| worker.live.clone()).collect();
        let upkeep = Upkeep {
            limiters,
            announce,
            health: common.health,
            phase: phase.subscribe(),
            probes: settings.probes,
        };
        steward.run_once().await;
        upkeep.run_once().await;
        let (mut listeners, mut tasks) = (JoinSet::new(), JoinSet::new());
        tasks.spawn(upkeep.run());
        tasks.spawn(steward.clone().run());
        tasks.spawn(steward.clone().keep_sending_stats());
        if let Some((mut address, path)) = settings.extra_metrics {
            let (router, plain) = (
                admin::metrics_router(control.clone(), path),
                Connections {
                    tls: None,
                    ..common.connections.clone()
                },
            );
            let listener = Listener::bind(Port::Admin, &mut address, max_connections).await?;
            tasks.spawn(listener.run(replica.clone(), move |accepted| {
                plain.serve(accepted, Service::Http(router.clone()))
            }));
        }
        tls.map(|tls| tasks.spawn(tls.keep_current()));

        let open = if addresses.admin.ip().is_loopback() {
            Access::Local
        } else {
            Access::Nobody
        };
        let router = admin::router(control, settings.admin_token.map_or(open, Access::Token));
        tasks.spawn(admin.run(replica.clone(), move |accepted| {
            common
                .connections
                .serve(accepted, Service::Http(router.clone()))
        }));
        let places = [&grpc, &http].map(|listener| (listener.places.clone(), max_connections));
        for listener in [grpc, http] {
            let mut inboxes = workers
                .iter()
                .map(|worker| worker.inbox.clone())
                .collect::<Vec<_>>()
                .into_iter()
                .cycle();
            // Workers take connections in turn, and end only when the server does.
            listeners.spawn(listener.run(replica.clone(), move |accepted| {
                _ = inboxes.next().map(|inbox| inbox.send(accepted))
            }));
        }
        Ok(Self {
            addresses,
            steward,
            workers,
            phase,
            places,
            listeners,
            tasks,
        })
    }

    pub fn control(&self) -> &Live {
        &self.steward.control
    }

    /// Calls in flight end under the old policy. Counts are kept.
    pub fn set_policy(&self, rules: impl Into<Ruleset>) {
        let rules = rules.into();
        for live in self
            .workers
            .iter()
            .map(|worker| &worker.live)
            .chain([self.control()])
        {
            live.replace(rules.clone());
        }
        tracing::info!("a new policy applies");
        self.control().deciders().descriptors.stats().count_load();
        self.control().limiter().replica().note_reload(true, None);
    }

    /// Says why the running policy is not the latest, or that it is again.
    pub fn keep_policy(&self, failure: Option<String>) {
        if let Some(cause) = &failure {
            tracing::error!(
                cause,
                "the policy cannot be reloaded; the old one still applies"
            );
            self.control()
                .deciders()
                .descriptors
                .stats()
                .count_load_error();
        }
        self.control()
            .limiter()
            .replica()
            .note_reload(false, failure);
    }

    /// Turns unready, and goes on answering.
    pub fn announce_leaving(&self) {
        self.phase.send_replace(Phase::Leaving);
    }

    /// Closes the ports, tells clients to go elsewhere, and waits for the calls in flight.
    pub async fn stop(mut self) {
        self.listeners.shutdown().await;
        self.phase.send_replace(Phase::Closing);
        let closed = join_all(
            self.places
                .iter()
                .map(|(places, all)| places.acquire_many(*all)),
        );
        if tokio::time::timeout(CLOSING_TIME, closed).await.is_err() {
            tracing::warn!("connections were still open after {CLOSING_TIME:?}, and are cut");
        }
        self.steward.finish().await;
        self.tasks.shutdown().await;
    }
}
