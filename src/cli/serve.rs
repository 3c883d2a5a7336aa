//! `weir serve`.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

use super::{Outcome, address, read_token};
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
    /// A file with the token that the admin API demands; beyond loopback it is off without one
    #[arg(long, env = "WEIR_ADMIN_TOKEN_FILE", value_name = "PATH")]
    admin_token_file: Option<PathBuf>,
    /// Without Redis, keep quotas and overrides in this file
    #[arg(long, env = "WEIR_STATE_FILE", value_name = "PATH", conflicts_with = "redis")]
    state_file: Option<PathBuf>,
    /// Post events, such as a quota running out, to this URL
    #[arg(long, env = "WEIR_WEBHOOK", value_name = "URL", hide_env_values = true)]
    webhook: Option<reqwest::Url>,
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

pub async fn run(options: Options) -> Outcome {
    start_logging(&options.log)?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let policy = Policy::load(&options.config)?;
    let settings = Settings {
        backend: backend(&options)?,
        addresses: Addresses { grpc: options.grpc, http: options.http, admin: options.admin },
        workers: options.workers.map_or_else(thread::available_parallelism, Ok)?,
        admin_token: options.admin_token_file.as_deref().map(read_token).transpose()?,
        webhook: options.webhook.clone(),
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
        let store = match &options.state_file {
            Some(path) => {
                MemoryStore::with_state_file(path, secret, Clock::system(), options.max_keys)
                    .map_err(|error| format!("--state-file {}: {error}", path.display()))?
            }
            None => {
                tracing::info!(
                    "quotas and overrides live in memory and end with this process; --redis or --state-file keeps them"
                );
                let secret =
                    secret.map_or_else(Secret::random, Ok).map_err(|error| error.to_string())?;
                MemoryStore::new(secret, Clock::system(), options.max_keys)
            }
        };
        return Ok(Backend::Memory(Arc::new(store)));
    };
    // The URL may hold a password, so the error leaves it out.
    let mut config = RedisConfig::new(url)
        .map_err(|error| format!("--redis takes a URL such as redis://host:6379: {error}"))?;
    config.secret = secret;
    config.prefix = options.redis_prefix.clone();
    config.timeout = Duration::from_micros(options.redis_timeout.0);
    Ok(Backend::Redis(Box::new(config)))
}
