//! `weir serve`.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, thread};

use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

use super::Outcome;
use crate::limiter::{Bounds, DEFAULT_MAX_HELD};
use crate::policy::{Policy, Span};
use crate::secret::Secret;
use crate::server::{Addresses, Backend, Server, Settings};
use crate::store::{DEFAULT_MAX_KEYS, DEFAULT_PREFIX, MemoryStore, RedisConfig};
use crate::telemetry::start_logging;
use crate::time::Clock;

#[derive(Args)]
pub struct Options {
    /// A policy file, or a folder of them
    #[arg(long, env = "WEIR_CONFIG", value_name = "PATH")]
    config: PathBuf,
    /// Count in this Redis, as in redis://127.0.0.1:6379, instead of in memory
    #[arg(long, env = "WEIR_REDIS", value_name = "URL", hide_env_values = true)]
    redis: Option<String>,
    /// Where gateways and apps call over gRPC
    #[arg(long, env = "WEIR_GRPC", value_name = "ADDR", default_value = "127.0.0.1:8081", value_parser = address)]
    grpc: SocketAddr,
    /// Where they call over HTTP
    #[arg(long, env = "WEIR_HTTP", value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = address)]
    http: SocketAddr,
    /// Where metrics and the admin API are served
    #[arg(long, env = "WEIR_ADMIN", value_name = "ADDR", default_value = "127.0.0.1:6070", value_parser = address)]
    admin: SocketAddr,
    /// The longest that a call waits for Redis, unless its own deadline is nearer
    #[arg(long, env = "WEIR_REDIS_TIMEOUT", value_name = "TIME", default_value = "50ms")]
    redis_timeout: Span,
    /// What weir's keys in Redis start with
    #[arg(long, env = "WEIR_REDIS_PREFIX", value_name = "TEXT", default_value = DEFAULT_PREFIX)]
    redis_prefix: String,
    /// The secret for digests and tickets, the same on every replica [default: made once, and kept in the store]
    #[arg(long, env = "WEIR_SECRET_FILE", value_name = "PATH")]
    secret_file: Option<PathBuf>,
    /// Threads that answer calls [default: one for each core]
    #[arg(long, env = "WEIR_WORKERS", value_name = "N")]
    workers: Option<NonZeroUsize>,
    /// The most counters kept in memory
    #[arg(long, env = "WEIR_MAX_KEYS", value_name = "N", default_value_t = DEFAULT_MAX_KEYS)]
    max_keys: usize,
    /// The most gateway calls that wait for their turn at once
    #[arg(long, env = "WEIR_MAX_HELD", value_name = "N", default_value_t = DEFAULT_MAX_HELD)]
    max_held: usize,
    /// error, warn, info or debug
    #[arg(long, env = "WEIR_LOG", value_name = "LEVEL", default_value = "info")]
    log: String,
}

/// A bare port stays on loopback.
fn address(text: &str) -> io::Result<SocketAddr> {
    if let Ok(port) = text.parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let found = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| io::Error::other("expected a port, or an address such as 0.0.0.0:8081"))
}

pub async fn run(options: Options) -> Outcome {
    start_logging(&options.log)?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let policy = Policy::load(&options.config)?;
    let settings = Settings {
        backend: backend(&options)?,
        addresses: Addresses { grpc: options.grpc, http: options.http, admin: options.admin },
        workers: options.workers.map_or_else(thread::available_parallelism, Ok)?,
        bounds: Bounds { max_keys: options.max_keys, max_held: options.max_held },
    };
    let server = Server::start(policy, settings).await?;
    let Addresses { grpc, http, admin } = server.addresses;
    tracing::info!(%grpc, %http, %admin, "listening");

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    server.stop().await;
    Ok(())
}

fn backend(options: &Options) -> Result<Backend, String> {
    let secret = options.secret_file.as_ref().map(|path| {
        let secret = fs::read(path).and_then(|text| Secret::from_text(&text));
        secret.map_err(|error| format!("--secret-file {}: {error}", path.display()))
    });
    let secret = secret.transpose()?;
    let Some(url) = &options.redis else {
        tracing::info!(
            "counting in memory: quotas are this replica's alone, and start again with it"
        );
        let secret = secret.map_or_else(Secret::random, Ok).map_err(|error| error.to_string())?;
        return Ok(Backend::Memory(Arc::new(MemoryStore::new(
            secret,
            Clock::system(),
            options.max_keys,
        ))));
    };
    // The URL may hold a password, so the error leaves it out.
    let mut config = RedisConfig::new(url)
        .map_err(|error| format!("--redis takes a URL such as redis://host:6379: {error}"))?;
    config.secret = secret;
    config.prefix = options.redis_prefix.clone();
    config.timeout = Duration::from_micros(options.redis_timeout.0);
    Ok(Backend::Redis(Box::new(config)))
}
