//! Opens the ports and accepts connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::connection::{Accepted, Port};
use crate::limiter::Replica;

#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    pub admin: SocketAddr,
}

/// Each port has its own places, so that a crowd on one cannot shut out probes on another.
pub struct Listener {
    socket: TcpListener,
    port: Port,
    pub places: Arc<Semaphore>,
}

impl Listener {
    /// Replaces port 0 in `address` by the port that was chosen.
    pub async fn bind(
        port: Port,
        address: &mut SocketAddr,
        max_connections: u32,
    ) -> io::Result<Self> {
        let socket = TcpListener::bind(*address).await.map_err(|error| {
            let flag = format!("{port:?}").to_lowercase();
            io::Error::new(
                error.kind(),
                format!(
                    "cannot listen on {address}: {error}; choose another address with --{flag}"
                ),
            )
        })?;
        *address = socket.local_addr()?;
        Ok(Self {
            socket,
            port,
            places: Arc::new(Semaphore::new(max_connections as usize)),
        })
    }

    /// A connection past the limit is closed at once.
    pub async fn run(self, replica: Arc<Replica>, mut serve: impl FnMut(Accepted)) {
        loop {
            let socket =
                self.socket.accept().await.and_then(|(socket, _)| {
                    socket.set_nodelay(true).and_then(|()| socket.into_std())
                });
            match (socket, self.places.clone().try_acquire_owned()) {
                (Ok(socket), Ok(place)) => serve(Accepted {
                    port: self.port,
                    socket,
                    place,
                }),
                (Ok(_), Err(_)) => replica.metrics.connection_refused(),
                (Err(error), _) => {
                    // Most often the process is out of file descriptors, and trying at once would spin.
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
        }
    }
}
