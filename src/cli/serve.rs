//! `weir serve`.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::arguments::address;
use super::ratelimit::{DescriptorOptions, OutputOptions, XdsOptions};
use super::result::CommandResult;
use super::store::StoreOptions;
use crate::compat::{DescriptorSettings, Ruleset, Xds};
use crate::limiter::DEFAULT_MAX_HELD;
use crate::policy::{Files, Span};
use crate::secret::read_word;
use crate::server::{
    Addresses, DEFAULT_MAX_CONNECTIONS, PolicyFiles, Port, Server, Settings, TlsSettings,
};
use crate::telemetry::{LogFormat, start_logging};

#[derive(Args)]
pub struct Options {
    /// A policy file, or a folder of them
    #[arg(
        long,
        env = "WEIR_CONFIG",
        value_name = "PATH",
        required_unless_present = "xds"
    )]
    config: Option<PathBuf>,
    /// Read files of any name in the folder and below it
    #[arg(long, env = "WEIR_EVERY_FILE")]
    every_file: bool,
    /// Start even without any domain, or before the xDS server has sent one
    #[arg(long, env = "WEIR_START_EMPTY")]
    start_empty: bool,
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
    #[arg(
        long,
        env = "WEIR_MAX_CONNECTION_AGE",
        value_name = "TIME",
        default_value = "5min"
    )]
    max_connection_age: Span,
    /// After SIGTERM, go on answering for this long while unready
    #[arg(
        long,
        env = "WEIR_DRAIN_TIME",
        value_name = "TIME",
        default_value = "3s"
    )]
    drain_time: Span,
    /// error, warn, info or debug, and then any TARGET=LEVEL, as in info,refusals=off
    #[arg(long, env = "WEIR_LOG", value_name = "LEVEL", default_value = "info")]
    log: String,
    /// The form of log lines
    #[arg(
        long,
        env = "WEIR_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    log_format: LogFormat,
    /// Send spans to this OTLP/HTTP collector, for the calls that their callers trace
    #[arg(long, env = "WEIR_OTLP", value_name = "URL", hide_env_values = true)]
    otlp: Option<reqwest::Url>,
    #[command(flatten)]
    store: StoreOptions,
    #[command(flatten)]
    tls: TlsOptions,
    #[command(flatten)]
    descriptors: DescriptorOptions,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    xds: XdsOptions,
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
    #[arg(
        long,
        env = "WEIR_TLS_CLIENT_CA",
        value_name = "PATH",
        requires = "tls_cert"
    )]
    tls_client_ca: Option<PathBuf>,
    /// Demand that they are for this name
    #[arg(
        long,
        env = "WEIR_TLS_CLIENT_NAME",
        value_name = "NAME",
        requires = "tls_client_ca"
    )]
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

/// Where new policies come from.
enum Origin {
    Files(PolicyFiles),
    Xds(Box<Xds>),
}

/// `ignored` names variables that were set and no longer matter.
pub async fn run(options: Options, ignored: &[String]) -> CommandResult {
    start_logging(&options.log, options.log_format)?;
    if !ignored.is_empty() {
        tracing::warn!(
            "these settings no longer matter and are ignored: {}",
            ignored.join(", ")
        );
    }
    let traces = options
        .otlp
        .map(crate::telemetry::start_tracing)
        .transpose()?;
    let hangup = signal(SignalKind::hangup())?;
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let descriptors = DescriptorSettings::from(options.descriptors);
    let (origin, policy) = match options.xds.settings() {
        Some(xds) => tokio::select! {
            first = first_from_xds(Xds::new(xds, descriptors.clone()), descriptors, options.start_empty) => first,
            _ = terminate.recv() => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
        },
        None => {
            let path = options.config.unwrap_or_default();
            let (files, policy) = PolicyFiles::open(
                Files {
                    path: path.clone(),
                    every_file: options.every_file,
                },
                descriptors,
            )?;
            (
                Origin::Files(files),
                if options.start_empty {
                    policy
                } else {
                    policy.unless_empty(&path)?
                },
            )
        }
    };

    let Options {
        grpc, http, admin, ..
    } = options;
    let defaults = options.output.onto(Settings::new(
        options.store.backend()?,
        Addresses { grpc, http, admin },
    ))?;
    let settings = Settings {
        workers: options.workers.unwrap_or(defaults.workers),
        max_held: options.max_held,
        max_connections: options.max_connections,
        max_connection_age: options.max_connection_age.into(),
        tls: options.tls.settings(),
        admin_token: options
            .admin_token_file
            .as_deref()
            .map(read_word)
            .transpose()?,
        webhook: options.webhook,
        ..defaults
    };

    let server = Server::start(policy, settings).await?;
    let Addresses { grpc, http, admin } = server.addresses;
    tracing::info!(%grpc, %http, %admin, "listening");

    let is_orderly = tokio::select! {
        () = origin.follow(&server, hangup) => false,
        _ = terminate.recv() => true,
        _ = interrupt.recv() => false,
    };
    tracing::info!("stopping");
    if is_orderly {
        server.announce_leaving();
        let _ = tokio::time::timeout(options.drain_time.into(), terminate.recv()).await;
    }
    server.stop().await;
    if let Some(Err(error)) = traces.map(|traces| traces.shutdown()) {
        tracing::warn!(%error, "the last spans were not sent");
    }
    Ok(())
}

async fn first_from_xds(
    mut xds: Xds,
    descriptors: DescriptorSettings,
    start_empty: bool,
) -> (Origin, Ruleset) {
    let mut policy = Ruleset::awaited(descriptors);
    while policy.descriptors.is_awaited && !start_empty {
        match xds.next().await {
            Ok(first) => policy = first,
            Err(cause) => {
                tracing::error!(
                    cause,
                    "the xDS server's policy is rejected; waiting for another"
                )
            }
        }
    }
    (Origin::Xds(Box::new(xds)), policy)
}

impl Origin {
    async fn follow(self, server: &Server, hangup: Signal) {
        match self {
            Self::Files(files) => files.follow(server, hangup).await,
            Self::Xds(mut xds) => loop {
                match xds.next().await {
                    Ok(policy) => server.set_policy(policy),
                    Err(cause) => server.keep_policy(Some(cause)),
                }
            },
        }
    }
}

impl TlsOptions {
    fn settings(self) -> Option<TlsSettings> {
        Some(TlsSettings {
            certificate: self.tls_cert?,
            key: self.tls_key?,
            client_authority: self.tls_client_ca,
            client_name: self.tls_client_name,
            ports: self.tls_ports,
        })
    }
}
