//! Says which of envoyproxy/ratelimit's variables becomes which flag.

use std::path::Path;

use super::flags::Flags;
use super::redis;
use super::variables::Variables;

/// A variable, and the flag that takes its value.
const VALUES: [(&str, &str); 4] = [
    ("NEAR_LIMIT_RATIO", "near-limit-ratio"),
    ("CONFIG_GRPC_XDS_NODE_ID", "xds-node"),
    ("CONFIG_GRPC_XDS_NODE_METADATA", "xds-metadata"),
    ("PROMETHEUS_PATH", "metrics-path"),
];

/// A variable, and the flag that it switches on.
const SWITCHES: [(&str, &str); 8] = [
    ("SHADOW_MODE", "shadow-mode"),
    ("QUOTA_MODE", "quota-mode"),
    ("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT", "stop-increment"),
    ("MERGE_DOMAIN_CONFIG", "merge-domains"),
    ("USE_CALENDAR_MONTH_RATE_LIMIT", "calendar-months"),
    ("RESPONSE_DYNAMIC_METADATA", "dynamic-metadata"),
    (
        "HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED",
        "ready-needs-policy",
    ),
    ("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION", "ready-needs-redis"),
];

/// Switches that would change behaviour and that weir lacks, with what to do instead.
const UNSUPPORTED: [(&str, &str); 5] = [
    (
        "USE_DOG_STATSD",
        "have the Datadog agent scrape Prometheus metrics",
    ),
    (
        "REDIS_TLS_SKIP_HOSTNAME_VERIFICATION",
        "use the name that Redis's certificate has",
    ),
    (
        "PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS",
        "response times are in seconds",
    ),
    (
        "LIMIT_PER_UNIT_HEADERS_ENABLED",
        "use Envoy's enable_x_ratelimit_headers",
    ),
    ("TRACING_ENABLED", "set WEIR_OTLP to the collector's URL"),
];

/// Prefixes of the tuning variables that weir ignores.
const IGNORED: [&str; 14] = [
    "REDIS_POOL_",
    "REDIS_PIPELINE_",
    "REDIS_CLUSTER_PIPELINE_",
    "REDIS_PERSECOND",
    "REDIS_STARTUP_",
    "REDIS_TIMEOUT",
    "LOCAL_CACHE_SIZE_IN_BYTES",
    "EXPIRATION_JITTER_MAX_SECONDS",
    "RUNTIME_WATCH_ROOT",
    "RUNTIME_IGNOREDOTFILES",
    "GRPC_MAX_CONNECTION_AGE_GRACE",
    "CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL",
    "XDS_CLIENT_",
    "MEMCACHE_",
];

/// The names of the variables that are set and that weir ignores.
pub fn ignored(variables: &Variables) -> Vec<String> {
    let is_ignored = |name: &&str| IGNORED.iter().any(|prefix| name.starts_with(prefix));
    variables
        .names()
        .filter(is_ignored)
        .map(String::from)
        .collect()
}

/// The arguments for `weir serve`, or why weir cannot do what the variables ask.
pub fn flags(variables: &Variables) -> Result<Vec<String>, String> {
    refuse_unsupported(variables)?;
    let mut flags = Flags::new(variables);
    for (name, flag) in VALUES {
        flags.copy(name, flag);
    }
    for (name, flag) in SWITCHES {
        if variables.is_on(name)? {
            flags.switch_on(flag);
        }
    }
    headers(variables, &mut flags)?;
    ports(variables, &mut flags)?;
    match variables.get_or("CONFIG_TYPE", "FILE") {
        "FILE" => files(variables, &mut flags),
        "GRPC_XDS_SOTW" => xds(variables, &mut flags)?,
        other => {
            return Err(format!(
                "CONFIG_TYPE is `{other}`, but takes FILE or GRPC_XDS_SOTW"
            ));
        }
    }
    redis::translate(variables, &mut flags)?;
    logs(variables, &mut flags);
    statistics(variables, &mut flags)?;
    Ok(flags.into_arguments())
}

fn refuse_unsupported(variables: &Variables) -> Result<(), String> {
    for (name, instead) in UNSUPPORTED {
        if variables.is_on(name)? {
            return Err(format!("{name} is not supported: {instead}"));
        }
    }
    if variables.get("GRPC_UDS").is_some() {
        return Err("GRPC_UDS is not supported: set GRPC_HOST to 127.0.0.1".into());
    }
    Ok(())
}

fn headers(variables: &Variables, flags: &mut Flags) -> Result<(), String> {
    if variables.is_on("LIMIT_RESPONSE_HEADERS_ENABLED")? {
        let names = [
            variables.get_or("LIMIT_LIMIT_HEADER", "RateLimit-Limit"),
            variables.get_or("LIMIT_REMAINING_HEADER", "RateLimit-Remaining"),
            variables.get_or("LIMIT_RESET_HEADER", "RateLimit-Reset"),
        ];
        flags.set("limit-headers", names.join(","));
    }
    Ok(())
}

fn ports(variables: &Variables, flags: &mut Flags) -> Result<(), String> {
    let ports = [
        ("grpc", "GRPC_HOST", "GRPC_PORT", "8081"),
        ("http", "HOST", "PORT", "8080"),
        ("admin", "DEBUG_HOST", "DEBUG_PORT", "6070"),
    ];
    for (flag, host_variable, port_variable, default_port) in ports {
        let host = variables.get_or(host_variable, "");
        let port = variables.get_or(port_variable, default_port);
        flags.set(flag, address(host, port));
    }
    let max_age = variables.get_or("GRPC_MAX_CONNECTION_AGE", "24h");
    flags.set("max-connection-age", span(max_age)?);
    flags.switch_on("strict-healthcheck");

    if variables.is_on("GRPC_SERVER_USE_TLS")? {
        let certificate = variables
            .get("GRPC_SERVER_TLS_CERT")
            .ok_or("GRPC_SERVER_USE_TLS needs GRPC_SERVER_TLS_CERT")?;
        flags.set("tls-cert", certificate);
        flags.copy("GRPC_SERVER_TLS_KEY", "tls-key");
        flags.copy("GRPC_CLIENT_TLS_CACERT", "tls-client-ca");
        flags.copy("GRPC_CLIENT_TLS_SAN", "tls-client-name");
        flags.set("tls-ports", "grpc");
    }
    Ok(())
}

fn files(variables: &Variables, flags: &mut Flags) {
    let root = variables.get_or("RUNTIME_ROOT", "/srv/runtime_data/current");
    let subdirectory = variables.get_or("RUNTIME_SUBDIRECTORY", "");
    let app_directory = variables.get_or("RUNTIME_APPDIRECTORY", "config");
    let folder = Path::new(root)
        .join(subdirectory.trim_matches('/'))
        .join(app_directory.trim_matches('/'));
    flags.set("config", folder.display());
    flags.switch_on("every-file");
    flags.switch_on("start-empty");
}

fn xds(variables: &Variables, flags: &mut Flags) -> Result<(), String> {
    flags.set(
        "xds",
        variables.get_or("CONFIG_GRPC_XDS_SERVER_URL", "localhost:18000"),
    );
    if let Some(headers) = variables.get("CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS") {
        flags.set("xds-headers", with_equals(headers));
    }
    if variables.is_on("FORCE_START_WITHOUT_INITIAL_CONFIG")? {
        flags.switch_on("start-empty");
    }
    if variables.is_on("CONFIG_GRPC_XDS_SERVER_USE_TLS")? {
        flags.switch_on("xds-tls");
        flags.copy("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", "xds-ca");
        flags.copy("CONFIG_GRPC_XDS_SERVER_TLS_SAN", "xds-server-name");
        flags.copy("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", "xds-cert");
        flags.copy("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", "xds-key");
    }
    Ok(())
}

fn logs(variables: &Variables, flags: &mut Flags) {
    let level = variables.get_or("LOG_LEVEL", "warn").to_lowercase();
    let filter = match &*level {
        "warning" => "warn",
        "fatal" | "panic" => "error",
        // Only weir itself gets this level, since its libraries would log every frame.
        "debug" | "trace" => "info,weir=debug",
        level => level,
    };
    flags.set("log", filter);
    if variables
        .get_or("LOG_FORMAT", "text")
        .eq_ignore_ascii_case("json")
    {
        flags.set("log-format", "json");
    }
}

fn statistics(variables: &Variables, flags: &mut Flags) -> Result<(), String> {
    if let Some(period) = variables.get("STATS_FLUSH_INTERVAL") {
        flags.set("statsd-period", span(period)?);
    }
    if variables.is_on("DISABLE_STATS")? {
        return Ok(());
    }
    if variables.boolean("USE_STATSD")?.unwrap_or(true) {
        let protocol = variables.get_or("STATSD_PROTOCOL", "tcp");
        let host = variables.get_or("STATSD_HOST", "localhost");
        let port = variables.get_or("STATSD_PORT", "8125");
        flags.set("statsd", format!("{protocol}://{}", address(host, port)));
        if let Some(tags) = variables.get("EXTRA_TAGS") {
            flags.set("statsd-tags", with_equals(tags));
        }
    }
    if variables.is_on("USE_PROMETHEUS")? {
        let (host, port) = variables
            .get_or("PROMETHEUS_ADDR", ":9090")
            .rsplit_once(':')
            .ok_or("PROMETHEUS_ADDR needs a port, as in :9090")?;
        flags.set("metrics", address(host, port));
        flags.copy("PROMETHEUS_MAPPER_YAML", "metrics-mapper");
    }
    Ok(())
}

/// Turns a length of time as Go writes it, such as `1h30m`, into one that a flag takes.
fn span(text: &str) -> Result<String, String> {
    let span: jiff::SignedDuration = text
        .parse()
        .map_err(|_| format!("`{text}` is not a length of time such as 10s"))?;
    Ok(format!("{}ms", span.as_millis()))
}

/// An IPv6 host gets its brackets, and an empty host means every address.
fn address(host: &str, port: &str) -> String {
    match host {
        "" => format!("0.0.0.0:{port}"),
        bare if bare.contains(':') && !bare.starts_with('[') => format!("[{bare}]:{port}"),
        host => format!("{host}:{port}"),
    }
}

/// Turns `a:1,b:2` into `a=1,b=2`.
fn with_equals(pairs: &str) -> String {
    let pairs: Vec<_> = pairs
        .split(',')
        .map(|pair| pair.replacen(':', "=", 1))
        .collect();
    pairs.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(text: &str) -> Result<Vec<String>, String> {
        flags(&Variables::parse(text))
    }

    #[test]
    fn values_are_spelt_as_the_flags_take_them() {
        let cases = [
            ("", "--grpc=0.0.0.0:8081"),
            ("HOST=::1 PORT=9", "--http=[::1]:9"),
            (
                "GRPC_MAX_CONNECTION_AGE=1h30m",
                "--max-connection-age=5400000ms",
            ),
            ("EXTRA_TAGS=a:1,b:x:y", "--statsd-tags=a=1,b=x:y"),
            (
                "RUNTIME_ROOT=/r RUNTIME_SUBDIRECTORY=/s/",
                "--config=/r/s/config",
            ),
            ("SHADOW_MODE=T", "--shadow-mode"),
            ("LOG_LEVEL=WARNING", "--log=warn"),
        ];
        for (text, flag) in cases {
            let flags = translated(text).unwrap();
            assert!(flags.contains(&flag.to_owned()), "{text}: {flags:?}");
        }
    }

    #[test]
    fn weirs_own_variable_wins() {
        let flags = translated("LOG_LEVEL=error WEIR_LOG=info").unwrap();
        assert!(
            !flags.iter().any(|flag| flag.starts_with("--log=")),
            "{flags:?}"
        );
    }

    #[test]
    fn a_switch_takes_only_true_or_false() {
        let error = translated("SHADOW_MODE=yes").unwrap_err();
        assert_eq!(error, "SHADOW_MODE is `yes`, but takes true or false");
    }
}
