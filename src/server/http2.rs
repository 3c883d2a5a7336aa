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

use super::connection::HANDSHAKE_TIME;
use crate::api::grpc::GrpcPort;

/// Envoy sends all of a worker's calls down one connection, the held ones too.
const MAX_STREAMS: u32 = 20_000;
const WINDOW_BYTES: u32 = 1 << 20;
const MAX_HEAD_BYTES: u32 = 16 << 10;
/// Pings find clients that have vanished.
const PING_PERIOD: Duration = Duration::from_secs(60);
const PING_PATIENCE: Duration = Duration::from_secs(20);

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
        // A replica that stalls finds many calls waiting, some given up. That is no abuse.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .data_frame_budget(MAX_STREAMS as usize * 256)
        .handshake(socket);
    let Ok(Ok(mut connection)) = timeout(HANDSHAKE_TIME, handshake).await else {
        return;
    };
    let (mut vanished, mut leave) = (pin!(vanished(connection.ping_pong())), pin!(leave.fuse()));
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
            // Under Tokio's budget for one task, a few calls would be served again and again and the rest starve.
            calls.push(unconstrained(port.answer(request, reply)));
        }
        while calls.poll_next_unpin(task) == Poll::Ready(Some(())) {}
        vanished.poll_unpin(task)
    })
    .await;
}

async fn vanished(mut pings: Option<PingPong>) {
    while let Some(pings) = &mut pings {
        sleep(PING_PERIOD).await;
        if timeout(PING_PATIENCE, pings.ping(Ping::opaque()))
            .await
            .is_err()
        {
            return;
        }
    }
}
