//! Opens the ports and accepts connections.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    pub admin: SocketAddr,
}

/// Replaces port 0 in `address` by the port that was chosen.
pub async fn bind(name: &str, address: &mut SocketAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(*address).await.map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("cannot listen on {address}: {error}; choose another address with --{name}"),
        )
    })?;
    *address = listener.local_addr()?;
    Ok(listener)
}

pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) if socket.set_nodelay(true).is_ok() => return socket,
            Ok(_) => {}
            Err(error) => {
                // Most often the process is out of file descriptors, and trying at once would spin.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
