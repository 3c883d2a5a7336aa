//! `weir serve`: its flags, and the life of the process from the first rules to the last signal.

use std::error::Error;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::arguments::address;
use super::ratelimit::{DescriptorOptions, OutputOptions, XdsOptions};
use super::result::CommandResult;
use super::store::StoreOptions;
use crate::compat::Ruleset;
use crate::limiter::DEFAULT_MAX_HELD;
use crate::policy::{Files, Span};
use crate::secret::read_word;
use crate::server::{
    Addresses, DEFAULT_MAX_CONNECTIONS, EmptyStart, Origin, Port, Server, Settings, TlsSettings,
};
use crate::telemetry::{LogFormat, start_logging, start_tracing};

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

/// How the process was told to stop.
enum Stop {
    /// SIGTERM, which leaves time for balancers to notice.
    Drain,
    /// SIGINT.
    Now,
}

struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    fn listen() -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    async fn next(&mut self) -> Stop {
        tokio::select! {
            _ = self.terminate.recv() => Stop::Drain,
            _ = self.interrupt.recv() => Stop::Now,
        }
    }
}

/// `ignored` names tuning variables of envoyproxy/ratelimit that were set.
pub async fn run(options: Options, ignored: &[String]) -> CommandResult {
    start_logging(&options.log, options.log_format)?;
    if !ignored.is_empty() {
        tracing::warn!(
            "these settings no longer matter and are ignored: {}",
            ignored.join(", ")
        );
    }
    let traces = options.otlp.clone().map(start_tracing).transpose()?;
    let mut signals = StopSignals::listen()?;
    let (mut origin, rules) = tokio::select! {
        first = options.first_rules() => first?,
        _ = signals.next() => return Ok(()),
    };

    let drain_time = Duration::from(options.drain_time);
    let server = Server::start(rules, options.settings()?).await?;
    let Addresses { grpc, http, admin } = server.addresses;
    tracing::info!(%grpc, %http, %admin, "listening");

    let stop = loop {
        tokio::select! {
            reload = origin.next() => server.reload(reload),
            stop = signals.next() => break stop,
        }
    };
    tracing::info!("stopping");
    if let Stop::Drain = stop {
        server.announce_leaving();
        // A second signal cuts the wait short.
        let _ = tokio::time::timeout(drain_time, signals.next()).await;
    }
    server.stop().await;
    if let Some(traces) = traces
        && let Err(error) = traces.shutdown()
    {
        tracing::warn!(%error, "the last spans were not sent");
    }
    Ok(())
}

impl Options {
    async fn first_rules(&self) -> Result<(Origin, Ruleset), Box<dyn Error>> {
        // This comes first even with xDS, since a SIGHUP that nothing handles ends the process.
        let hangup = signal(SignalKind::hangup())?;
        let descriptors = self.descriptors.settings();
        let empty_start = if self.start_empty {
            EmptyStart::Allowed
        } else {
            EmptyStart::Refused
        };
        if let Some(xds) = self.xds.settings() {
            return Ok(Origin::xds(xds, descriptors, empty_start).await);
        }
        let files = Files {
            path: self.config.clone().unwrap_or_default(),
            every_file: self.every_file,
        };
        Ok(Origin::files(files, descriptors, empty_start, hangup)?)
    }

    fn settings(self) -> Result<Settings, Box<dyn Error>> {
        let addresses = Addresses {
            grpc: self.grpc,
            http: self.http,
            admin: self.admin,
        };
        let defaults = Settings::new(self.store.backend()?, addresses);
        let admin_token = self.admin_token_file.as_deref().map(read_word);
        let mut settings = Settings {
            workers: self.workers.unwrap_or(defaults.workers),
            max_held: self.max_held,
            max_connections: self.max_connections,
            max_connection_age: self.max_connection_age.into(),
            tls: self.tls.settings(),
            admin_token: admin_token.transpose()?,
            webhook: self.webhook,
            ..defaults
        };
        self.output.apply_to(&mut settings)?;
        Ok(settings)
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
