//! Starts a replica, gives it new rules, and stops it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use tonic_health::server::HealthReporter;

use super::background::Background;
use super::connection::{Connections, Phase, Service};
use super::listen::{ConnectionLimit, Listener};
use super::port::{Addresses, Port};
use super::readiness::ReadinessMonitor;
use super::reload::Reload;
use super::settings::Settings;
use super::tls::Tls;
use super::worker::{self, Worker, WorkerSetup};
use crate::api::Live;
use crate::api::admin::{self, Access};
use crate::api::http::Readiness;
use crate::compat::{Mapper, Ruleset, Stats};
use crate::limiter::Replica;
use crate::telemetry::Announcer;

/// The longest that calls in flight can hold up the end.
const CLOSING_TIME: Duration = Duration::from_secs(15);

pub struct Server {
    pub addresses: Addresses,
    /// The admin port and the background work have a limiter of their own, on the main thread, so
    /// that they never queue in front of decisions.
    control: Live,
    background: Arc<Background>,
    workers: Vec<Worker>,
    phase: watch::Sender<Phase>,
    /// Accept gRPC and HTTP connections. They are the first to stop.
    listeners: JoinSet<()>,
    connection_limits: Vec<ConnectionLimit>,
    /// Everything else, which runs until the calls in flight have ended.
    tasks: JoinSet<()>,
}

impl Server {
    /// Returns once the ports answer, whether or not the store does.
    pub async fn start(rules: impl Into<Ruleset>, settings: Settings) -> io::Result<Self> {
        let bind = |port, address| Listener::bind(port, address, settings.max_connections);
        let grpc = bind(Port::Grpc, settings.addresses.grpc).await?;
        let http = bind(Port::Http, settings.addresses.http).await?;
        let admin = bind(Port::Admin, settings.addresses.admin).await?;
        let addresses = Addresses {
            grpc: grpc.address()?,
            http: http.address()?,
            admin: admin.address()?,
        };

        let phase = watch::Sender::new(Phase::Serving);
        let connections = Connections {
            phase: phase.subscribe(),
            max_age: settings.max_connection_age,
            tls: settings.tls.map(Tls::new).transpose()?.map(Arc::new),
        };
        let readiness = watch::Sender::new(Readiness {
            ready: false,
            healthy: true,
            state: "starting".into(),
        });
        let rules: Ruleset = rules.into();
        rules.policy.log_warnings();
        let replica = Arc::new(Replica::new(settings.max_held)?);
        let setup = WorkerSetup {
            stats: new_stats(&rules, settings.mapper)?,
            rules,
            backend: settings.backend,
            replica: replica.clone(),
            grpc_health: HealthReporter::new(),
            readiness: readiness.subscribe(),
            connections: connections.clone(),
        };
        let (workers, control) = start_limiters(settings.workers.get(), &setup).await?;

        let background = Arc::new(Background {
            round: Default::default(),
            control: control.clone(),
            announcer: Announcer::new(replica.metrics.clone(), settings.webhook)?,
            statsd: settings.statsd.map(Mutex::new),
        });
        let monitor = ReadinessMonitor {
            workers: workers.iter().map(|worker| worker.live.clone()).collect(),
            readiness,
            grpc_health: setup.grpc_health,
            phase: phase.subscribe(),
            probes: settings.probes,
        };
        // The first call must already find the settings loaded, and the probes answered.
        background.sync().await;
        monitor.update().await;

        let mut tasks = JoinSet::new();
        tasks.spawn(monitor.run());
        tasks.spawn(background.clone().keep_syncing());
        tasks.spawn(background.clone().keep_sending_stats());
        if let Some(tls) = connections.tls.clone() {
            tasks.spawn(tls.keep_current());
        }
        if let Some((address, path)) = settings.extra_metrics {
            let listener = bind(Port::Admin, address).await?;
            let router = admin::metrics_router(control.clone(), path);
            let without_tls = Connections {
                tls: None,
                ..connections.clone()
            };
            tasks.spawn(serve_here(listener, router, without_tls, replica.clone()));
        }
        let access = admin_access(settings.admin_token, addresses.admin);
        let router = admin::router(control.clone(), access);
        tasks.spawn(serve_here(admin, router, connections, replica.clone()));

        let mut listeners = JoinSet::new();
        let mut connection_limits = Vec::new();
        for listener in [grpc, http] {
            connection_limits.push(listener.limit.clone());
            listeners.spawn(listener.run(replica.clone(), worker::in_turn(&workers)));
        }
        Ok(Self {
            addresses,
            control,
            background,
            workers,
            phase,
            listeners,
            connection_limits,
            tasks,
        })
    }

    /// Calls in flight end under the old rules. Counts are kept.
    pub fn set_policy(&self, rules: impl Into<Ruleset>) {
        self.reload(Reload::of(rules.into()));
    }

    /// Takes any new rules, and reports any failure until the next reload.
    pub(crate) fn reload(&self, reload: Reload) {
        let stats = self.control.deciders().descriptors.stats().clone();
        if let Some(rules) = &reload.rules {
            let running = self.control.limiter();
            for domain in running.policy().domains_missing_from(&rules.policy) {
                tracing::warn!(domain, "a domain is removed, and its limits with it");
            }
            for worker in &self.workers {
                worker.live.replace(rules.clone());
            }
            self.control.replace(rules.clone());
            tracing::info!("a new policy applies");
            rules.policy.log_warnings();
            stats.count_load();
        }
        if let Some(cause) = &reload.failure {
            tracing::error!(
                cause,
                "the policy cannot be reloaded; the old one still applies where it is wrong"
            );
            stats.count_load_error();
        }
        let limiter = self.control.limiter();
        limiter
            .replica()
            .note_reload(reload.rules.is_some(), reload.failure);
    }

    /// Turns unready, and goes on answering.
    pub(crate) fn announce_leaving(&self) {
        self.phase.send_replace(Phase::Leaving);
    }

    /// Closes the ports, tells clients to go elsewhere, and waits for the calls in flight.
    pub async fn stop(mut self) {
        self.listeners.shutdown().await;
        self.phase.send_replace(Phase::Closing);
        let limits = self.connection_limits.iter();
        let closed = join_all(limits.map(ConnectionLimit::until_all_are_closed));
        if tokio::time::timeout(CLOSING_TIME, closed).await.is_err() {
            tracing::warn!("connections were still open after {CLOSING_TIME:?}, and are cut");
        }
        self.background.finish().await;
        self.tasks.shutdown().await;
    }
}

fn new_stats(rules: &Ruleset, mapper: Option<Mapper>) -> io::Result<Arc<Stats>> {
    let mapper = match mapper {
        Some(mapper) => mapper,
        None => Mapper::standard()?,
    };
    let stats = Stats::new(mapper);
    if rules.descriptors.domains().next().is_some() {
        stats.count_load();
    }
    Ok(Arc::new(stats))
}

/// Starts the workers and the control limiter. They all connect to the store at the same time, so
/// that a store which is down delays the start only once.
async fn start_limiters(count: usize, setup: &WorkerSetup) -> io::Result<(Vec<Worker>, Live)> {
    let workers = (0..count).map(|number| Worker::start(number, setup.clone()));
    let control_backend = setup.backend.clone().for_control();
    let (workers, store) = tokio::join!(try_join_all(workers), control_backend.open());
    let control = Live::new(
        setup.rules.clone(),
        store,
        setup.replica.clone(),
        setup.stats.clone(),
    );
    Ok((workers?, control))
}

fn admin_access(token: Option<String>, address: SocketAddr) -> Access {
    match token {
        Some(token) => Access::Token(token),
        None if address.ip().is_loopback() => Access::Local,
        None => Access::Nobody,
    }
}

/// Serves a port on the calling thread, instead of on the workers.
async fn serve_here(
    listener: Listener,
    router: axum::Router,
    connections: Connections,
    replica: Arc<Replica>,
) {
    let serve = move |accepted| connections.serve(accepted, Service::Http(router.clone()));
    listener.run(replica, serve).await;
}
