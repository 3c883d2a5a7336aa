//! Serves accepted sockets until they close, grow old, or the replica drains.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::TryFutureExt;
use http::header::CONNECTION;
use http::{HeaderValue, Version};

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tower::ServiceExt;

use super::http2;
use super::tls::Tls;
use super::unvectored::Unvectored;
use crate::api::grpc::GrpcPort;
use crate::telemetry::traced;

pub const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// For the head of the next HTTP request, and for the last calls of a connection that is too old.
const HEAD_TIME: Duration = Duration::from_secs(600);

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
            let Accepted {
                port,
                socket,
                place,
            } = accepted;
            let Ok(socket) = TcpStream::from_std(socket) else {
                return;
            };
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
        let (age, socket) = (
            self.max_age.mul_f64(0.9 + fastrand::f64() / 10.0),
            Unvectored(socket),
        );
        match service {
            Service::Grpc(port) => {
                let serving = http2::serve(socket, &port, self.until_old_or_closing(age));
                let _ = tokio::time::timeout(age.saturating_add(HEAD_TIME), serving).await;
            }
            Service::Http(router) => self.speak_http(socket, router, age).await,
        }
    }

    async fn speak_http(
        self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        router: axum::Router,
        age: Duration,
    ) {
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
        protocol
            .http1()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIME);
        let mut connection = pin!(protocol.serve_connection(TokioIo::new(socket), service));
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = self.until_old_or_closing(age + HEAD_TIME) => {}
        }
        connection.as_mut().graceful_shutdown();
        let _ = tokio::time::timeout(HEAD_TIME, connection).await;
    }

    async fn until_old_or_closing(mut self, age: Duration) {
        let _ =
            tokio::time::timeout(age, self.phase.wait_for(|phase| *phase == Phase::Closing)).await;
    }
}
