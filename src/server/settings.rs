//! Everything that a replica is started with, apart from its rules.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use super::backend::Backend;
use super::port::Addresses;
use super::tls::TlsSettings;
use crate::compat::{Mapper, Probes, Statsd};
use crate::limiter::DEFAULT_MAX_HELD;

pub const DEFAULT_MAX_CONNECTIONS: u32 = 10_000;

pub struct Settings {
    pub backend: Backend,
    pub addresses: Addresses,
    pub workers: NonZeroUsize,
    /// The most gateway calls that wait for their turn at once.
    pub max_held: usize,
    /// The most connections on each port.
    pub max_connections: u32,
    pub max_connection_age: Duration,
    pub tls: Option<TlsSettings>,
    pub admin_token: Option<String>,
    pub webhook: Option<reqwest::Url>,
    pub probes: Probes,
    pub statsd: Option<Statsd>,
    /// A further address for the metrics, and their path there.
    pub extra_metrics: Option<(SocketAddr, String)>,
    pub mapper: Option<Mapper>,
}

impl Settings {
    pub fn new(backend: Backend, addresses: Addresses) -> Self {
        Self {
            backend,
            addresses,
            workers: std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            max_held: DEFAULT_MAX_HELD,
            max_connections: DEFAULT_MAX_CONNECTIONS,
            max_connection_age: Duration::from_secs(300),
            tls: None,
            admin_token: None,
            webhook: None,
            probes: Probes::default(),
            statsd: None,
            extra_metrics: None,
            mapper: None,
        }
    }
}
