//! Opens the ports and accepts connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::connection::Accepted;
use super::port::Port;
use crate::limiter::Replica;

/// Accepting most often fails for lack of file descriptors, and trying again at once would spin.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

pub struct Listener {
    socket: TcpListener,
    port: Port,
    pub limit: ConnectionLimit,
}

/// Each port has its own, so that a crowd on one cannot shut out probes on another.
#[derive(Clone)]
pub struct ConnectionLimit {
    permits: Arc<Semaphore>,
    most: u32,
}

impl ConnectionLimit {
    pub async fn until_all_are_closed(&self) {
        let _all = self.permits.acquire_many(self.most).await;
    }
}

impl Listener {
    pub async fn bind(port: Port, address: SocketAddr, max_connections: u32) -> io::Result<Self> {
        let socket = TcpListener::bind(address).await.map_err(|error| {
            let flag = format!("{port:?}").to_lowercase();
            let advice = format!("choose another address with --{flag}");
            let message = format!("cannot listen on {address}: {error}; {advice}");
            io::Error::new(error.kind(), message)
        })?;
        let limit = ConnectionLimit {
            permits: Arc::new(Semaphore::new(max_connections as usize)),
            most: max_connections,
        };
        Ok(Self {
            socket,
            port,
            limit,
        })
    }

    /// It differs from the address that was asked for if that had port 0.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Hands each connection to `serve`. One past the limit is closed at once.
    pub async fn run(self, replica: Arc<Replica>, mut serve: impl FnMut(Accepted)) {
        loop {
            let socket = match self.accept().await {
                Ok(socket) => socket,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                    continue;
                }
            };
            match self.limit.permits.clone().try_acquire_owned() {
                Ok(permit) => serve(Accepted {
                    port: self.port,
                    socket,
                    permit,
                }),
                Err(_) => replica.metrics.connection_refused(),
            }
        }
    }

    /// The socket belongs to no runtime, so that a worker's can take it.
    async fn accept(&self) -> io::Result<std::net::TcpStream> {
        let (socket, _) = self.socket.accept().await?;
        socket.set_nodelay(true)?;
        socket.into_std()
    }
}
