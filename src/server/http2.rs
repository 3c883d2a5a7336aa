//! Drives one gRPC connection and all of its calls, in one task.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use h2::{Ping, PingPong};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::coop::unconstrained;
use tokio::time::{sleep, timeout};

use crate::api::grpc::GrpcPort;

pub const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// Envoy sends all of a worker's calls down one connection, the held ones too.
const MAX_STREAMS: u32 = 20_000;
const WINDOW_BYTES: u32 = 1 << 20;
const MAX_HEAD_BYTES: u32 = 16 << 10;
/// Pings find clients that have vanished.
const PING_PERIOD: Duration = Duration::from_secs(60);
const PING_TIMEOUT: Duration = Duration::from_secs(20);

/// When `leave` is ready, the client is told to go elsewhere, and its calls in flight end.
pub async fn serve(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    port: &GrpcPort,
    leave: impl Future<Output = ()>,
) {
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(MAX_STREAMS)
        .initial_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_header_list_size(MAX_HEAD_BYTES)
        // A replica that stalls finds many calls waiting, some of them cancelled. h2 must not take
        // that for an attack, and close the connection.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .data_frame_budget(MAX_STREAMS as usize * 256)
        .handshake(socket);
    let Ok(Ok(mut connection)) = timeout(HANDSHAKE_TIME, handshake).await else {
        return;
    };
    let mut vanished = pin!(vanished(connection.ping_pong()));
    let mut leave = pin!(leave.fuse());
    let mut calls = FuturesUnordered::new();
    poll_fn(|task| {
        if leave.poll_unpin(task).is_ready() {
            connection.graceful_shutdown();
        }
        // All that has arrived is taken first, so that the answers leave in one write.
        while let Poll::Ready(accepted) = connection.poll_accept(task) {
            let Some(Ok((request, reply))) = accepted else {
                return Poll::Ready(());
            };
            // Tokio makes a task yield after a fixed amount of work. All calls share this task, so
            // under that budget the first few would be served again and again while the rest starve.
            calls.push(unconstrained(port.answer(request, reply)));
        }
        while calls.poll_next_unpin(task) == Poll::Ready(Some(())) {}
        vanished.poll_unpin(task)
    })
    .await;
}

/// Ends when a ping goes unanswered.
async fn vanished(mut pings: Option<PingPong>) {
    while let Some(pings) = &mut pings {
        sleep(PING_PERIOD).await;
        if timeout(PING_TIMEOUT, pings.ping(Ping::opaque()))
            .await
            .is_err()
        {
            return;
        }
    }
}
