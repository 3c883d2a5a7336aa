//! The flags of `weir serve` that exist for envoyproxy/ratelimit's users. `compat::environment` sets
//! them from that service's variables.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use http::HeaderName;

use crate::cli::arguments::{address, attribute};
use crate::compat::{DescriptorSettings, Mapper, Probes, Statsd, XdsSettings};
use crate::policy::{OnFailure, Span};
use crate::server::Settings;
use crate::store::TlsFiles;

#[derive(Args)]
#[command(next_help_heading = "envoyproxy/ratelimit's domains")]
pub struct DescriptorOptions {
    /// Count, but let every call pass
    #[arg(long, env = "WEIR_SHADOW_MODE")]
    shadow_mode: bool,
    /// Refuse only if every descriptor is over its limit
    #[arg(long, env = "WEIR_QUOTA_MODE")]
    quota_mode: bool,
    /// Charge all of a call's descriptors or none
    #[arg(long, env = "WEIR_STOP_INCREMENT")]
    stop_increment: bool,
    /// Let several files add to one domain
    #[arg(long, env = "WEIR_MERGE_DOMAINS")]
    merge_domains: bool,
    /// Count months by the UTC calendar instead of as 30 days
    #[arg(long, env = "WEIR_CALENDAR_MONTHS")]
    calendar_months: bool,
    /// Describe the call in the response's dynamic metadata
    #[arg(long, env = "WEIR_DYNAMIC_METADATA")]
    dynamic_metadata: bool,
    /// Send headers of these three names with the limit, what remains and the reset
    #[arg(long, env = "WEIR_LIMIT_HEADERS", value_name = "A,B,C", value_parser = header_names)]
    limit_headers: Option<[String; 3]>,
    /// The share of a limit from which hits count as near it
    #[arg(long, env = "WEIR_NEAR_LIMIT_RATIO", value_name = "SHARE", default_value_t = DescriptorSettings::default().near_limit_ratio)]
    near_limit_ratio: f32,
    /// What to answer when Redis fails; an error leaves the decision to Envoy
    #[arg(
        long,
        env = "WEIR_ON_FAILURE",
        value_name = "ANSWER",
        default_value = "error"
    )]
    on_failure: FailureAnswer,
}

#[derive(Clone, Copy, ValueEnum)]
enum FailureAnswer {
    Error,
    Allow,
    Deny,
}

fn header_names(text: &str) -> Result<[String; 3], &'static str> {
    let names: Vec<String> = text.split(',').map(|name| name.trim().into()).collect();
    let are_valid = names.iter().all(|name| HeaderName::try_from(name).is_ok());
    match names.try_into() {
        Ok(names) if are_valid => Ok(names),
        _ => Err("expected three header names"),
    }
}

impl DescriptorOptions {
    pub fn settings(&self) -> DescriptorSettings {
        let on_failure = match self.on_failure {
            FailureAnswer::Error => None,
            FailureAnswer::Allow => Some(OnFailure::Allow),
            FailureAnswer::Deny => Some(OnFailure::Deny),
        };
        DescriptorSettings {
            shadow_mode: self.shadow_mode,
            quota_mode: self.quota_mode,
            stop_increment: self.stop_increment,
            merge_domains: self.merge_domains,
            calendar_months: self.calendar_months,
            dynamic_metadata: self.dynamic_metadata,
            headers: self.limit_headers.clone(),
            near_limit_ratio: self.near_limit_ratio,
            on_failure,
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "envoyproxy/ratelimit's statistics and probes")]
pub struct OutputOptions {
    /// Send them to StatsD: HOST:PORT, or udp://HOST:PORT
    #[arg(long, env = "WEIR_STATSD", value_name = "ADDR")]
    statsd: Option<String>,
    /// Tags for every name
    #[arg(long, env = "WEIR_STATSD_TAGS", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = attribute)]
    statsd_tags: Vec<(String, String)>,
    /// How often
    #[arg(
        long,
        env = "WEIR_STATSD_PERIOD",
        value_name = "TIME",
        default_value = "10s"
    )]
    statsd_period: Span,
    /// Serve metrics on this address too
    #[arg(long, env = "WEIR_METRICS", value_name = "ADDR", value_parser = address)]
    metrics: Option<SocketAddr>,
    /// And there under this path
    #[arg(
        long,
        env = "WEIR_METRICS_PATH",
        value_name = "PATH",
        default_value = "/metrics"
    )]
    metrics_path: String,
    /// statsd_exporter's rules for their Prometheus names
    #[arg(long, env = "WEIR_METRICS_MAPPER", value_name = "PATH")]
    metrics_mapper: Option<PathBuf>,
    /// Have /healthcheck answer 500 while the replica is unready
    #[arg(long, env = "WEIR_STRICT_HEALTHCHECK")]
    strict_healthcheck: bool,
    /// Be unready without any domain
    #[arg(long, env = "WEIR_READY_NEEDS_POLICY")]
    ready_needs_policy: bool,
    /// Be unready without Redis
    #[arg(long, env = "WEIR_READY_NEEDS_REDIS")]
    ready_needs_redis: bool,
}

impl OutputOptions {
    pub fn apply_to(self, settings: &mut Settings) -> io::Result<()> {
        if let Some(target) = self.statsd {
            let period = self.statsd_period.into();
            settings.statsd = Some(Statsd::new(&target, self.statsd_tags, period));
        }
        if let Some(address) = self.metrics {
            let path = format!("/{}", self.metrics_path.trim_start_matches('/'));
            settings.extra_metrics = Some((address, path));
        }
        if let Some(path) = self.metrics_mapper {
            let with_path = |error| io::Error::other(format!("{}: {error}", path.display()));
            settings.mapper = Some(Mapper::load(&path).map_err(with_path)?);
        }
        settings.probes = Probes {
            strict_healthcheck: self.strict_healthcheck,
            need_policy: self.ready_needs_policy,
            need_redis: self.ready_needs_redis,
        };
        Ok(())
    }
}

#[derive(Args)]
#[command(next_help_heading = "xDS")]
pub struct XdsOptions {
    /// Take envoyproxy/ratelimit's rules from this management server instead of from files
    #[arg(
        long,
        env = "WEIR_XDS",
        value_name = "HOST:PORT",
        conflicts_with = "config"
    )]
    xds: Option<String>,
    /// The node id to give it
    #[arg(
        long,
        env = "WEIR_XDS_NODE",
        value_name = "ID",
        default_value = "default"
    )]
    xds_node: String,
    /// The node's metadata
    #[arg(long, env = "WEIR_XDS_METADATA", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = attribute)]
    xds_metadata: Vec<(String, String)>,
    /// Headers for the stream
    #[arg(long, env = "WEIR_XDS_HEADERS", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = attribute, hide_env_values = true)]
    xds_headers: Vec<(String, String)>,
    /// Use TLS
    #[arg(long, env = "WEIR_XDS_TLS")]
    xds_tls: bool,
    /// The authority of the server's certificate [default: the system's]
    #[arg(long, env = "WEIR_XDS_CA", value_name = "PATH", requires = "xds_tls")]
    xds_ca: Option<PathBuf>,
    /// The name in that certificate [default: the host]
    #[arg(
        long,
        env = "WEIR_XDS_SERVER_NAME",
        value_name = "NAME",
        requires = "xds_tls"
    )]
    xds_server_name: Option<String>,
    /// A client certificate
    #[arg(long, env = "WEIR_XDS_CERT", value_name = "PATH", requires_all = ["xds_tls", "xds_key"])]
    xds_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, env = "WEIR_XDS_KEY", value_name = "PATH", requires = "xds_cert")]
    xds_key: Option<PathBuf>,
}

impl XdsOptions {
    /// None unless the rules come from a management server.
    pub fn settings(&self) -> Option<XdsSettings> {
        Some(XdsSettings {
            server: self.xds.clone()?,
            tls: self.xds_tls.then(|| TlsFiles {
                authority: self.xds_ca.clone(),
                identity: self.xds_cert.clone().zip(self.xds_key.clone()),
            }),
            server_name: self.xds_server_name.clone(),
            node: self.xds_node.clone(),
            node_metadata: self.xds_metadata.clone(),
            headers: self.xds_headers.clone(),
        })
    }
}
