//! Serves accepted sockets until they close or the replica drains.

use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;

use super::unvectored::Unvectored;
use crate::api::grpc::GrpcPort;

/// Envoy sends all of a worker's calls down one connection, the held ones too.
const MAX_STREAMS: u32 = 20_000;
const DRAIN_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum Port {
    Grpc,
    Http,
}

#[derive(Default)]
pub struct Connections(GracefulShutdown);

impl Connections {
    pub fn serve_grpc(&self, socket: TcpStream, port: Arc<GrpcPort>) {
        let mut protocol = http2::Builder::new(TokioExecutor::new());
        protocol.auto_date_header(false).max_concurrent_streams(MAX_STREAMS);
        let connection = protocol.serve_connection(
            TokioIo::new(Unvectored(socket)),
            service_fn(move |call| port.call(call)),
        );
        tokio::spawn(self.0.watch(connection));
    }

    pub fn serve_http(&self, socket: TcpStream, router: axum::Router) {
        let protocol = auto::Builder::new(TokioExecutor::new());
        let connection =
            protocol.serve_connection(TokioIo::new(socket), TowerToHyperService::new(router));
        tokio::spawn(self.0.watch(connection.into_owned()));
    }

    /// Tells clients to go elsewhere, and waits for the calls in flight.
    pub async fn drain(self) {
        if tokio::time::timeout(DRAIN_TIME, self.0.shutdown()).await.is_err() {
            tracing::warn!("connections were still open after {DRAIN_TIME:?}, and are cut");
        }
    }
}
