//! Serves accepted sockets until they close, grow old, or the replica drains.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::TryFutureExt;
use http::header::CONNECTION;
use http::{HeaderValue, Version};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulConnection;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tower::ServiceExt;

use super::tls::Tls;
use super::unvectored::Unvectored;
use crate::api::grpc::GrpcPort;
use crate::telemetry::traced;

/// Envoy sends all of a worker's calls down one connection, the held ones too.
const MAX_STREAMS: u32 = 20_000;
/// For a TLS handshake, and for the head of the next HTTP request.
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const HEAD_TIME: Duration = Duration::from_secs(600);
/// Pings find clients that have vanished.
const PING_PERIOD: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Port {
    Grpc,
    Http,
    Admin,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Serving,
    /// Unready, but still answering while balancers notice.
    Leaving,
    /// Calls in flight end, and no more are taken.
    Closing,
}

pub struct Accepted {
    pub port: Port,
    pub socket: std::net::TcpStream,
    /// Its place among the connections that may be open at once.
    pub place: OwnedSemaphorePermit,
}

pub enum Service {
    Grpc(Arc<GrpcPort>),
    Http(axum::Router),
}

#[derive(Clone)]
pub struct Connections {
    pub phase: watch::Receiver<Phase>,
    pub max_age: Duration,
    pub tls: Option<Arc<Tls>>,
}

impl Connections {
    pub fn serve(&self, accepted: Accepted, service: Service) {
        let mut this = self.clone();
        tokio::spawn(async move {
            let Accepted { port, socket, place } = accepted;
            let Ok(socket) = TcpStream::from_std(socket) else { return };
            // A connection that never speaks cannot be asked to leave.
            let has_spoken = tokio::select! {
                spoken = tokio::time::timeout(if port == Port::Grpc { HANDSHAKE_TIME } else { HEAD_TIME }, socket.readable()) => spoken.is_ok(),
                _ = this.phase.wait_for(|phase| *phase == Phase::Closing) => false,
            };
            match this.tls.clone().filter(|tls| tls.covers(port)) {
                _ if !has_spoken => {}
                None => this.speak(socket, service).await,
                Some(tls) => match tokio::time::timeout(HANDSHAKE_TIME, tls.accept(socket)).await {
                    Ok(Ok(socket)) => this.speak(socket, service).await,
                    Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
                    Err(_) => tracing::debug!("a TLS handshake timed out"),
                },
            }
            drop(place);
        });
    }

    async fn speak(
        self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        service: Service,
    ) {
        // Connections that were opened together should not all come back together.
        let age =
            self.max_age.mul_f64(0.9 + f64::from(getrandom::u32().unwrap_or(0) % 100) / 1000.0);
        let socket = TokioIo::new(Unvectored(socket));
        match service {
            Service::Grpc(port) => {
                let mut protocol = http2::Builder::new(TokioExecutor::new());
                protocol.auto_date_header(false).max_concurrent_streams(MAX_STREAMS);
                protocol.timer(TokioTimer::new()).keep_alive_interval(PING_PERIOD);
                self.until_closed(
                    protocol.serve_connection(
                        socket,
                        service_fn(move |call| {
                            let port = port.clone();
                            traced(call, move |call| port.call(call))
                        }),
                    ),
                    age,
                )
                .await;
            }
            Service::Http(router) => {
                let (phase, opened) = (self.phase.clone(), Instant::now());
                let service = service_fn(move |call: http::Request<_>| {
                    // Closing an idle HTTP/1 connection would race with the client's next request.
                    let is_last = call.version() < Version::HTTP_2
                        && (opened.elapsed() > age || *phase.borrow() > Phase::Serving);
                    let router = router.clone();
                    traced(call, |call| router.oneshot(call)).map_ok(move |mut response| {
                        if is_last {
                            response
                                .headers_mut()
                                .insert(CONNECTION, HeaderValue::from_static("close"));
                        }
                        response
                    })
                });
                let mut protocol = auto::Builder::new(TokioExecutor::new());
                protocol.http1().timer(TokioTimer::new()).header_read_timeout(HEAD_TIME);
                self.until_closed(
                    protocol.serve_connection(socket, service).into_owned(),
                    age + HEAD_TIME,
                )
                .await;
            }
        }
    }

    async fn until_closed(mut self, connection: impl GracefulConnection, age: Duration) {
        let mut connection = pin!(connection);
        tokio::select! {
            biased;
            _ = &mut connection => return,
            _ = tokio::time::timeout(age, self.phase.wait_for(|phase| *phase == Phase::Closing)) => {}
        }
        connection.as_mut().graceful_shutdown();
        let _ = tokio::time::timeout(HEAD_TIME, connection).await;
    }
}
