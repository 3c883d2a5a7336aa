//! A thread that serves its connections on its own runtime and its own link to the store. A
//! runtime that shares work between threads costs twice the CPU for each call.

use std::sync::Arc;
use std::{io, thread};

use arc_swap::ArcSwap;
use tokio::sync::{mpsc, oneshot};

use super::Common;
use super::connection::{Connections, Port};
use crate::api::grpc::GrpcPort;
use crate::api::{Live, http};
use crate::limiter::Limiter;
use crate::policy::Policy;

pub type Accepted = (Port, std::net::TcpStream);

pub struct Worker {
    pub live: Live,
    /// The worker drains and ends when the last of these is dropped.
    pub inbox: mpsc::UnboundedSender<Accepted>,
    pub ended: oneshot::Receiver<()>,
}

impl Worker {
    pub async fn start(number: usize, policy: Arc<Policy>, common: Common) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (inbox, accepted) = mpsc::unbounded_channel();
        let ((started, starting), (end, ended)) = (oneshot::channel(), oneshot::channel::<()>());
        thread::Builder::new().name(format!("weir-worker-{number}")).spawn(move || {
            runtime.block_on(async {
                let limiter =
                    Limiter::new(policy, common.backend.open().await, common.replica.clone());
                let live = Arc::new(ArcSwap::from_pointee(limiter));
                match GrpcPort::new(live.clone(), common.health.clone()) {
                    Ok(grpc) => {
                        let _ = started.send(Ok(live.clone()));
                        serve(grpc, http::router(live, common.readiness.clone()), accepted).await;
                    }
                    Err(error) => drop(started.send(Err(error))),
                }
            });
            runtime.shutdown_background();
            drop(end);
        })?;
        Ok(Self { live: starting.await.map_err(io::Error::other)??, inbox, ended })
    }
}

async fn serve(
    grpc: GrpcPort,
    http: axum::Router,
    mut accepted: mpsc::UnboundedReceiver<Accepted>,
) {
    let (connections, grpc) = (Connections::default(), Arc::new(grpc));
    while let Some((port, socket)) = accepted.recv().await {
        let Ok(socket) = tokio::net::TcpStream::from_std(socket) else { continue };
        match port {
            Port::Grpc => connections.serve_grpc(socket, grpc.clone()),
            Port::Http => connections.serve_http(socket, http.clone()),
        }
    }
    connections.drain().await;
}
