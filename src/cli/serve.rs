//! `weir serve`.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

use super::store::StoreOptions;
use super::{Outcome, address};
use crate::limiter::DEFAULT_MAX_HELD;
use crate::policy::Span;
use crate::secret::read_word;
use crate::server::{
    Addresses, DEFAULT_MAX_CONNECTIONS, PolicyFiles, Port, Server, Settings, TlsSettings,
};
use crate::telemetry::{LogFormat, start_logging};

#[derive(Args)]
pub struct Options {
    /// A policy file, or a folder of them
    #[arg(long, env = "WEIR_CONFIG", value_name = "PATH")]
    config: PathBuf,
    /// Where gateways and apps call over gRPC
    #[arg(long, env = "WEIR_GRPC", value_name = "ADDR", default_value = "127.0.0.1:8081", value_parser = address)]
    grpc: SocketAddr,
    /// Where they call over HTTP
    #[arg(long, env = "WEIR_HTTP", value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = address)]
    http: SocketAddr,
    /// Where metrics and the admin API are served
    #[arg(long, env = "WEIR_ADMIN", value_name = "ADDR", default_value = "127.0.0.1:6070", value_parser = address)]
    admin: SocketAddr,
    /// A file with the token that the admin API demands; beyond loopback it is off without one
    #[arg(long, env = "WEIR_ADMIN_TOKEN_FILE", value_name = "PATH")]
    admin_token_file: Option<PathBuf>,
    /// Post events, such as a quota running out, to this URL
    #[arg(long, env = "WEIR_WEBHOOK", value_name = "URL", hide_env_values = true)]
    webhook: Option<reqwest::Url>,
    /// Threads that answer calls [default: one for each core]
    #[arg(long, env = "WEIR_WORKERS", value_name = "N")]
    workers: Option<NonZeroUsize>,
    /// The most gateway calls that wait for their turn at once
    #[arg(long, env = "WEIR_MAX_HELD", value_name = "N", default_value_t = DEFAULT_MAX_HELD)]
    max_held: usize,
    /// The most connections on each port
    #[arg(long, env = "WEIR_MAX_CONNECTIONS", value_name = "N", default_value_t = DEFAULT_MAX_CONNECTIONS)]
    max_connections: u32,
    /// Ask clients to reconnect after this long, which spreads them over new replicas
    #[arg(long, env = "WEIR_MAX_CONNECTION_AGE", value_name = "TIME", default_value = "5min")]
    max_connection_age: Span,
    /// After SIGTERM, go on answering for this long while unready
    #[arg(long, env = "WEIR_DRAIN_TIME", value_name = "TIME", default_value = "3s")]
    drain_time: Span,
    /// error, warn, info or debug
    #[arg(long, env = "WEIR_LOG", value_name = "LEVEL", default_value = "info")]
    log: String,
    /// The form of log lines
    #[arg(long, env = "WEIR_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    #[command(flatten)]
    store: StoreOptions,
    #[command(flatten)]
    tls: TlsOptions,
}

#[derive(Args)]
#[command(next_help_heading = "TLS")]
struct TlsOptions {
    /// Serve TLS with this certificate chain; it is read again when it changes
    #[arg(long, env = "WEIR_TLS_CERT", value_name = "PATH", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's key
    #[arg(long, env = "WEIR_TLS_KEY", value_name = "PATH", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Demand client certificates from this authority
    #[arg(long, env = "WEIR_TLS_CLIENT_CA", value_name = "PATH", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
    /// Demand that they are for this name
    #[arg(long, env = "WEIR_TLS_CLIENT_NAME", value_name = "NAME", requires = "tls_client_ca")]
    tls_client_name: Option<String>,
    /// The ports that use TLS
    #[arg(
        long,
        env = "WEIR_TLS_PORTS",
        value_name = "PORTS",
        value_delimiter = ',',
        default_value = "grpc,http,admin"
    )]
    tls_ports: Vec<Port>,
}

pub async fn run(options: Options) -> Outcome {
    start_logging(&options.log, options.log_format)?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hangup = signal(SignalKind::hangup())?;
    let (files, policy) = PolicyFiles::open(options.config.clone())?;
    let drain_time = Duration::from_micros(options.drain_time.0);
    let server = Server::start(policy, settings(options)?).await?;
    let Addresses { grpc, http, admin } = server.addresses;
    tracing::info!(%grpc, %http, %admin, "listening");

    let is_orderly = tokio::select! {
        () = files.follow(&server, hangup) => false,
        _ = terminate.recv() => true,
        _ = interrupt.recv() => false,
    };
    tracing::info!("stopping");
    if is_orderly {
        server.announce_leaving();
        let _ = tokio::time::timeout(drain_time, terminate.recv()).await;
    }
    server.stop().await;
    Ok(())
}

fn settings(options: Options) -> std::io::Result<Settings> {
    let Options { grpc, http, admin, tls, .. } = options;
    let defaults = Settings::new(options.store.backend()?, Addresses { grpc, http, admin });
    Ok(Settings {
        workers: options.workers.unwrap_or(defaults.workers),
        max_held: options.max_held,
        max_connections: options.max_connections,
        max_connection_age: Duration::from_micros(options.max_connection_age.0),
        tls: tls.tls_cert.zip(tls.tls_key).map(|(certificate, key)| TlsSettings {
            certificate,
            key,
            client_authority: tls.tls_client_ca,
            client_name: tls.tls_client_name,
            ports: tls.tls_ports,
        }),
        admin_token: options.admin_token_file.as_deref().map(read_word).transpose()?,
        webhook: options.webhook,
        ..defaults
    })
}
