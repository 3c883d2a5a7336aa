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
use tokio::time::timeout;
use tower::ServiceExt;

use super::http2;
use super::port::Port;
use super::tls::Tls;
use super::unvectored::Unvectored;
use crate::api::grpc::GrpcPort;
use crate::telemetry::traced;

const TLS_HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// The longest wait for the head of the next HTTP request, and for the last calls of a connection
/// that is too old.
const HEAD_TIME: Duration = Duration::from_secs(600);

/// How far the replica has come in stopping.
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
    /// It counts the connection against its port's limit until it is dropped.
    pub permit: OwnedSemaphorePermit,
}

pub enum Service {
    Grpc(Arc<GrpcPort>),
    Http(axum::Router),
}

/// What all connections have in common.
#[derive(Clone)]
pub struct Connections {
    pub phase: watch::Receiver<Phase>,
    pub max_age: Duration,
    pub tls: Option<Arc<Tls>>,
}

impl Connections {
    /// Serves the connection in a task of the calling runtime.
    pub fn serve(&self, accepted: Accepted, service: Service) {
        let connections = self.clone();
        tokio::spawn(async move {
            if let Ok(socket) = TcpStream::from_std(accepted.socket) {
                connections.open(socket, accepted.port, service).await;
            }
            drop(accepted.permit);
        });
    }

    async fn open(self, socket: TcpStream, port: Port, service: Service) {
        if !self.client_speaks(&socket, port).await {
            return;
        }
        let Some(tls) = self.tls.clone().filter(|tls| tls.covers(port)) else {
            return self.speak(socket, service).await;
        };
        match timeout(TLS_HANDSHAKE_TIME, tls.accept(socket)).await {
            Ok(Ok(socket)) => self.speak(socket, service).await,
            Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
            Err(_) => tracing::debug!("a TLS handshake timed out"),
        }
    }

    /// Waits for the client's first byte. Until then no protocol can ask it to leave, so a silent
    /// connection would hold up the replica's end.
    async fn client_speaks(&self, socket: &TcpStream, port: Port) -> bool {
        let longest_silence = match port {
            Port::Grpc => http2::HANDSHAKE_TIME,
            Port::Http | Port::Admin => HEAD_TIME,
        };
        tokio::select! {
            _ = socket.readable() => true,
            () = self.clone().until_old_or_closing(longest_silence) => false,
        }
    }

    async fn speak(
        self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        service: Service,
    ) {
        // Connections that were opened together should not all come back together.
        let age = self.max_age.mul_f64(0.9 + fastrand::f64() / 10.0);
        let socket = Unvectored(socket);
        match service {
            Service::Grpc(port) => {
                let serving = http2::serve(socket, &port, self.until_old_or_closing(age));
                let _ = timeout(age.saturating_add(HEAD_TIME), serving).await;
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
        let phase = self.phase.clone();
        let opened = Instant::now();
        let service = service_fn(move |call: http::Request<_>| {
            // Closing an idle HTTP/1 connection would race with the client's next request, so the
            // client is told in a response instead.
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
        let _ = timeout(HEAD_TIME, connection).await;
    }

    async fn until_old_or_closing(mut self, age: Duration) {
        let _ = timeout(age, self.phase.wait_for(|phase| *phase == Phase::Closing)).await;
    }
}
