//! The address of one Redis server.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Tcp {
        host: String,
        port: u16,
        /// What the name resolved to when it was last looked up. A node whose name moves to
        /// another address is thus another node, and gets a new connection.
        addresses: Vec<IpAddr>,
    },
    Unix(PathBuf),
}

impl Node {
    /// A node whose name has not been looked up yet.
    pub fn named(host: String, port: u16) -> Self {
        Self::Tcp {
            host,
            port,
            addresses: Vec::new(),
        }
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port, .. } => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}
