//! A thread that serves its connections on its own runtime, with its own connections to the store.
//! A runtime that shares work between threads costs twice the CPU for each call.

use std::sync::Arc;
use std::{io, thread};

use tokio::sync::{mpsc, oneshot, watch};
use tonic_health::server::HealthReporter;

use super::backend::Backend;
use super::connection::{Accepted, Connections, Service};
use super::port::Port;
use crate::api::grpc::GrpcPort;
use crate::api::http::Readiness;
use crate::api::{Live, http};
use crate::compat::{Ruleset, Stats};
use crate::limiter::Replica;

/// What every worker is given.
#[derive(Clone)]
pub struct WorkerSetup {
    pub rules: Ruleset,
    pub backend: Backend,
    pub replica: Arc<Replica>,
    pub stats: Arc<Stats>,
    pub grpc_health: HealthReporter,
    pub readiness: watch::Receiver<Readiness>,
    pub connections: Connections,
}

pub struct Worker {
    pub live: Live,
    /// The worker ends when this and all its clones are dropped.
    inbox: mpsc::UnboundedSender<Accepted>,
}

impl Worker {
    pub async fn start(number: usize, setup: WorkerSetup) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let (inbox, accepted) = mpsc::unbounded_channel();
        let (started, starting) = oneshot::channel();
        thread::Builder::new()
            .name(format!("weir-worker-{number}"))
            .spawn(move || runtime.block_on(work(setup, accepted, started)))?;
        let live = starting.await.map_err(io::Error::other)??;
        Ok(Self { live, inbox })
    }
}

/// Returns a function that hands each connection to the next of the workers.
pub fn in_turn(workers: &[Worker]) -> impl FnMut(Accepted) + use<> {
    let inboxes: Vec<_> = workers.iter().map(|worker| worker.inbox.clone()).collect();
    let mut turns = inboxes.into_iter().cycle();
    move |accepted| {
        if let Some(inbox) = turns.next() {
            // This cannot fail, since a worker outlives its inboxes.
            let _ = inbox.send(accepted);
        }
    }
}

async fn work(
    setup: WorkerSetup,
    mut inbox: mpsc::UnboundedReceiver<Accepted>,
    started: oneshot::Sender<io::Result<Live>>,
) {
    let store = setup.backend.open().await;
    let live = Live::new(setup.rules, store, setup.replica, setup.stats);
    let grpc = match GrpcPort::new(live.clone(), setup.grpc_health) {
        Ok(grpc) => Arc::new(grpc),
        Err(error) => {
            let _ = started.send(Err(error));
            return;
        }
    };
    let router = http::router(live.clone(), setup.readiness);
    let _ = started.send(Ok(live));

    while let Some(accepted) = inbox.recv().await {
        let service = if accepted.port == Port::Grpc {
            Service::Grpc(grpc.clone())
        } else {
            Service::Http(router.clone())
        };
        setup.connections.serve(accepted, service);
    }
}
