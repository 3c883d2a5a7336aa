//! A thread that serves its connections on its own runtime and its own link to the store. A
//! runtime that shares work between threads costs twice the CPU for each call.

use std::sync::Arc;
use std::{io, thread};

use tokio::sync::{mpsc, oneshot};

use super::Common;
use super::connection::{Accepted, Port, Service};
use crate::api::grpc::GrpcPort;
use crate::api::{Live, http};
use crate::compat::Ruleset;

pub struct Worker {
    pub live: Live,
    /// The worker ends when the last of these is dropped.
    pub inbox: mpsc::UnboundedSender<Accepted>,
}

impl Worker {
    pub async fn start(number: usize, rules: Ruleset, common: Common) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let ((inbox, mut accepted), (started, starting)) =
            (mpsc::unbounded_channel::<Accepted>(), oneshot::channel());
        let work = async move {
            let store = common.backend.open().await;
            let live = Live::new(rules, store, common.replica, common.stats);
            let (grpc, http) = match GrpcPort::new(live.clone(), common.health) {
                Ok(grpc) => (Arc::new(grpc), http::router(live.clone(), common.readiness)),
                Err(error) => return drop(started.send(Err(error))),
            };
            let _ = started.send(Ok(live));
            while let Some(accepted) = accepted.recv().await {
                let service = if accepted.port == Port::Grpc {
                    Service::Grpc(grpc.clone())
                } else {
                    Service::Http(http.clone())
                };
                common.connections.serve(accepted, service);
            }
        };
        thread::Builder::new()
            .name(format!("weir-worker-{number}"))
            .spawn(move || runtime.block_on(work))?;
        Ok(Self {
            live: starting.await.map_err(io::Error::other)??,
            inbox,
        })
    }
}
