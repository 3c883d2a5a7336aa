//! A running replica: its ports, its worker threads and its upkeep.

mod connection;
mod listen;
mod unvectored;
mod upkeep;
mod worker;

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tonic_health::server::HealthReporter;

pub use listen::Addresses;

use crate::api::Live;
use crate::api::admin::{self, Access};
use crate::api::http::Readiness;
use crate::limiter::{Bounds, Limiter, Replica};
use crate::policy::Policy;
use crate::store::{MemoryStore, RedisConfig, RedisStore, Store};
use crate::telemetry::Announcer;
use connection::{Connections, Port};
use upkeep::{Steward, Upkeep};
use worker::{Accepted, Worker};

/// Nobody's request waits for the admin port or for upkeep.
const CONTROL_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Settings {
    pub backend: Backend,
    pub addresses: Addresses,
    pub workers: NonZeroUsize,
    pub bounds: Bounds,
    pub admin_token: Option<String>,
    pub webhook: Option<reqwest::Url>,
}

#[derive(Clone)]
pub enum Backend {
    Memory(Arc<MemoryStore>),
    Redis(Box<RedisConfig>),
}

impl Backend {
    /// Redis gets a connection that the calling runtime drives.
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
    health: HealthReporter,
    readiness: watch::Receiver<Readiness>,
}

pub struct Server {
    pub addresses: Addresses,
    /// Serves the admin port, so that its work never queues in front of decisions.
    control: Live,
    steward: Arc<Steward>,
    workers: Vec<Worker>,
    tasks: JoinSet<()>,
}

impl Server {
    /// Returns once the ports answer, whether or not the store does.
    pub async fn start(policy: Policy, settings: Settings) -> io::Result<Self> {
        let Settings { backend, mut addresses, bounds, .. } = settings;
        let grpc = listen::bind("grpc", &mut addresses.grpc).await?;
        let http = listen::bind("http", &mut addresses.http).await?;
        let admin = listen::bind("admin", &mut addresses.admin).await?;

        let (policy, replica) = (Arc::new(policy), Arc::new(Replica::new(bounds)?));
        let (announce, readiness) =
            watch::channel(Readiness { ready: false, state: "starting".into() });
        let common = Common { backend, replica, health: HealthReporter::new(), readiness };
        let workers = (0..settings.workers.get())
            .map(|number| Worker::start(number, policy.clone(), common.clone()));
        let for_control = common.backend.clone().for_control();
        let (workers, store) =
            tokio::join!(futures_util::future::try_join_all(workers), for_control.open());
        let workers = workers?;
        let control =
            Arc::new(ArcSwap::from_pointee(Limiter::new(policy, store, common.replica.clone())));
        let steward = Arc::new(Steward {
            control: control.clone(),
            announcer: Announcer::new(common.replica, settings.webhook)?,
        });
        steward.run_once().await;

        let limiters = workers.iter().map(|worker| worker.live.clone()).collect();
        let upkeep = Upkeep { limiters, announce, health: common.health };
        upkeep.run_once().await;
        let inboxes: Vec<_> = workers.iter().map(|worker| worker.inbox.clone()).collect();
        let mut tasks = JoinSet::new();
        tasks.spawn(upkeep.run());
        tasks.spawn(steward.clone().run());
        tasks.spawn(deal(grpc, Port::Grpc, inboxes.clone()));
        tasks.spawn(deal(http, Port::Http, inboxes));
        let open = if addresses.admin.ip().is_loopback() { Access::Local } else { Access::Nobody };
        let access = settings.admin_token.map_or(open, Access::Token);
        tasks.spawn(serve_admin(admin, admin::router(control.clone(), access)));
        Ok(Self { addresses, control, steward, workers, tasks })
    }

    /// Calls in flight end under the old policy. Counts are kept.
    pub fn set_policy(&self, policy: Policy) {
        let policy = Arc::new(policy);
        for live in self.workers.iter().map(|worker| &worker.live).chain([&self.control]) {
            live.store(Arc::new(live.load().with_policy(policy.clone())));
        }
    }

    /// Closes the ports and waits for the calls in flight.
    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        let endings: Vec<_> = self.workers.into_iter().map(|worker| worker.ended).collect();
        futures_util::future::join_all(endings).await;
        self.steward.finish().await;
    }
}

/// Hands connections to the workers in turn.
async fn deal(listener: TcpListener, port: Port, inboxes: Vec<mpsc::UnboundedSender<Accepted>>) {
    for inbox in inboxes.iter().cycle() {
        if let Ok(socket) = listen::accept(&listener).await.into_std() {
            // A worker ends only when the server stops.
            let _ = inbox.send((port, socket));
        }
    }
}

async fn serve_admin(listener: TcpListener, router: axum::Router) {
    let connections = Connections::default();
    loop {
        connections.serve_http(listen::accept(&listener).await, router.clone());
    }
}
