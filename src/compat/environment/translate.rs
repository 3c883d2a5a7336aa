//! Under the name `ratelimit`, weir reads envoyproxy/ratelimit's environment. This is the one
//! place that maps it to the flags of `weir serve`.

use std::env;
use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// A variable, and the flag that takes its value.
const VALUES: [(&str, &str); 5] = [
    ("NEAR_LIMIT_RATIO", "near-limit-ratio"),
    ("CONFIG_GRPC_XDS_NODE_ID", "xds-node"),
    ("CONFIG_GRPC_XDS_NODE_METADATA", "xds-metadata"),
    ("PROMETHEUS_PATH", "metrics-path"),
    ("STATS_FLUSH_INTERVAL", "statsd-period"),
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

/// How the names of tuning start that no longer matters.
const NEEDLESS: [&str; 14] = [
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

fn given(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn or(name: &str, default: &str) -> String {
    given(name).unwrap_or_else(|| default.to_owned())
}

fn switch(name: &str, default: bool) -> Result<bool, String> {
    match given(name).map(|value| value.to_lowercase()).as_deref() {
        None => Ok(default),
        Some("1" | "t" | "true") => Ok(true),
        Some("0" | "f" | "false") => Ok(false),
        Some(other) => Err(format!("{name} is `{other}`, but takes true or false")),
    }
}

/// Go writes `1h30m`.
fn span(text: &str) -> Result<String, String> {
    let span: jiff::SignedDuration = text
        .parse()
        .map_err(|_| format!("`{text}` is not a length of time such as 10s"))?;
    Ok(format!("{}ms", span.as_millis()))
}

/// A host of IPv6 needs brackets, and none means every address.
fn address(host: &str, port: &str) -> String {
    match host {
        "" => format!("0.0.0.0:{port}"),
        bare if bare.contains(':') && !bare.starts_with('[') => format!("[{bare}]:{port}"),
        host => format!("{host}:{port}"),
    }
}

pub fn needless() -> Vec<String> {
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names
        .filter(|name| NEEDLESS.iter().any(|start| name.starts_with(start)))
        .collect()
}

/// weir's own variable for a flag wins over envoyproxy/ratelimit's.
#[derive(Default)]
struct Flags(Vec<String>);

impl Flags {
    fn set(&mut self, flag: &str, value: impl Into<Option<String>>) {
        let own = format!("WEIR_{}", flag.to_uppercase().replace('-', "_"));
        match value.into().filter(|_| given(&own).is_none()) {
            Some(value) if value.is_empty() => self.0.push(format!("--{flag}")),
            Some(value) => self.0.push(format!("--{flag}={value}")),
            None => {}
        }
    }

    fn switch(&mut self, flag: &str, on: bool) {
        self.set(flag, on.then(String::new));
    }

    fn copy<const N: usize>(&mut self, variables: [(&str, &str); N]) {
        variables
            .into_iter()
            .for_each(|(name, flag)| self.set(flag, given(name)));
    }
}

pub fn flags() -> Result<Vec<String>, String> {
    for (name, instead) in UNSUPPORTED {
        if switch(name, false)? {
            return Err(format!("{name} is not supported: {instead}"));
        }
    }
    if given("GRPC_UDS").is_some() {
        return Err("GRPC_UDS is not supported: set GRPC_HOST to 127.0.0.1".into());
    }
    let mut flags = Flags::default();
    for (name, flag) in VALUES {
        flags.set(
            flag,
            given(name)
                .map(|value| {
                    if name.ends_with("INTERVAL") {
                        span(&value)
                    } else {
                        Ok(value)
                    }
                })
                .transpose()?,
        );
    }
    for (name, flag) in SWITCHES {
        flags.switch(flag, switch(name, false)?);
    }
    if switch("LIMIT_RESPONSE_HEADERS_ENABLED", false)? {
        let names = ["Limit", "Remaining", "Reset"].map(|part| {
            or(
                &format!("LIMIT_{}_HEADER", part.to_uppercase()),
                &format!("RateLimit-{part}"),
            )
        });
        flags.set("limit-headers", names.join(","));
    }
    listening(&mut flags)?;
    rules(&mut flags)?;
    redis(&mut flags)?;
    output(&mut flags)?;
    Ok(flags.0)
}

fn listening(flags: &mut Flags) -> Result<(), String> {
    for (flag, start, port) in [
        ("grpc", "GRPC_", "8081"),
        ("http", "", "8080"),
        ("admin", "DEBUG_", "6070"),
    ] {
        flags.set(
            flag,
            address(
                &or(&format!("{start}HOST"), ""),
                &or(&format!("{start}PORT"), port),
            ),
        );
    }
    flags.set(
        "max-connection-age",
        span(&or("GRPC_MAX_CONNECTION_AGE", "24h"))?,
    );
    flags.switch("strict-healthcheck", true);
    if switch("GRPC_SERVER_USE_TLS", false)? {
        flags.set(
            "tls-cert",
            given("GRPC_SERVER_TLS_CERT")
                .ok_or("GRPC_SERVER_USE_TLS needs GRPC_SERVER_TLS_CERT")?,
        );
        flags.copy([
            ("GRPC_SERVER_TLS_KEY", "tls-key"),
            ("GRPC_CLIENT_TLS_CACERT", "tls-client-ca"),
            ("GRPC_CLIENT_TLS_SAN", "tls-client-name"),
        ]);
        flags.set("tls-ports", "grpc".to_owned());
    }
    Ok(())
}

fn rules(flags: &mut Flags) -> Result<(), String> {
    match &*or("CONFIG_TYPE", "FILE") {
        "FILE" => {
            let root = or("RUNTIME_ROOT", "/srv/runtime_data/current");
            let folder = Path::new(&root)
                .join(or("RUNTIME_SUBDIRECTORY", "").trim_matches('/'))
                .join(or("RUNTIME_APPDIRECTORY", "config").trim_matches('/'));
            flags.set("config", folder.display().to_string());
            flags.switch("every-file", true);
            flags.switch("start-empty", true);
        }
        "GRPC_XDS_SOTW" => {
            flags.set("xds", or("CONFIG_GRPC_XDS_SERVER_URL", "localhost:18000"));
            flags.set(
                "xds-headers",
                given("CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS").map(|pairs| with_equals(&pairs)),
            );
            flags.switch(
                "start-empty",
                switch("FORCE_START_WITHOUT_INITIAL_CONFIG", false)?,
            );
            if switch("CONFIG_GRPC_XDS_SERVER_USE_TLS", false)? {
                flags.switch("xds-tls", true);
                flags.copy([
                    ("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", "xds-ca"),
                    ("CONFIG_GRPC_XDS_SERVER_TLS_SAN", "xds-server-name"),
                    ("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", "xds-cert"),
                    ("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", "xds-key"),
                ]);
            }
        }
        other => {
            return Err(format!(
                "CONFIG_TYPE is `{other}`, but takes FILE or GRPC_XDS_SOTW"
            ));
        }
    }
    Ok(())
}

/// `a:1,b:2` as `a=1,b=2`.
fn with_equals(pairs: &str) -> String {
    pairs
        .split(',')
        .map(|pair| pair.replacen(':', "=", 1))
        .collect::<Vec<_>>()
        .join(",")
}

fn redis(flags: &mut Flags) -> Result<(), String> {
    if or("BACKEND_TYPE", "redis") != "redis" {
        return Err(
            "BACKEND_TYPE is not supported unless it is redis: weir needs Redis's scripts".into(),
        );
    }
    let (target, uses_tls) = (
        or("REDIS_URL", "/var/run/nutcracker/ratelimit.sock"),
        switch("REDIS_TLS", false)?,
    );
    let uses_tls = uses_tls || target.starts_with("rediss://");
    let (kind, scheme) = (
        or("REDIS_TYPE", "single").to_lowercase(),
        if uses_tls { "rediss" } else { "redis" },
    );
    let escaped = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let login = given("REDIS_AUTH").map(|auth| user_and_password(&auth).map(escaped));
    let before_host = login
        .as_ref()
        .map(|[user, password]| format!("{user}:{password}@"))
        .unwrap_or_default();
    let url = match (&*kind, target.split_once("://")) {
        // In a URL of its own, the login may already be there.
        ("single", Some((_, rest))) => {
            format!(
                "{scheme}://{}{rest}",
                if rest.contains('@') { "" } else { &before_host }
            )
        }
        ("single", None) if or("REDIS_SOCKET_TYPE", "unix") == "unix" => {
            let query = login.map(|[user, password]| {
                format!(
                    "?pass={password}{}{user}",
                    if user.is_empty() { "" } else { "&user=" }
                )
            });
            format!("unix://{target}{}", query.unwrap_or_default())
        }
        ("single" | "cluster", _) => {
            format!(
                "{scheme}://{before_host}{}",
                target.replace("redis://", "").replace("rediss://", "")
            )
        }
        ("sentinel", _) => {
            let (name, hosts) = target
                .split_once(',')
                .ok_or("for sentinels, REDIS_URL is the primary's name and then their addresses")?;
            if let Some(auth) = given("REDIS_SENTINEL_AUTH") {
                let [user, password] = user_and_password(&auth)
                    .map(|part| (!part.is_empty()).then(|| part.to_owned()));
                flags.set("redis-sentinel-user", user);
                flags.set("redis-sentinel-password", password);
            }
            format!("{scheme}+sentinel://{before_host}{hosts}/{name}")
        }
        (other, _) => {
            return Err(format!(
                "REDIS_TYPE is `{other}`, but takes SINGLE, SENTINEL or CLUSTER"
            ));
        }
    };
    flags.set("redis", url);
    flags.set(
        "redis-prefix",
        given("CACHE_KEY_PREFIX").map(|prefix| prefix + "weir"),
    );
    // There, only the caller's deadline ends the wait.
    flags.set("redis-timeout", "1s".to_owned());
    if uses_tls {
        flags.copy([
            ("REDIS_TLS_CACERT", "redis-ca"),
            ("REDIS_TLS_CLIENT_CERT", "redis-cert"),
            ("REDIS_TLS_CLIENT_KEY", "redis-key"),
        ]);
    }
    Ok(())
}

fn user_and_password(auth: &str) -> [&str; 2] {
    auth.split_once(':').unwrap_or(("", auth)).into()
}

fn output(flags: &mut Flags) -> Result<(), String> {
    let level = match &*or("LOG_LEVEL", "warn").to_lowercase() {
        "warning" => "warn".to_owned(),
        "fatal" | "panic" => "error".to_owned(),
        // Of weir alone: its libraries would log every frame.
        "debug" | "trace" => "info,weir=debug".to_owned(),
        level => level.to_owned(),
    };
    flags.set("log", level);
    flags.set(
        "log-format",
        (or("LOG_FORMAT", "text").to_lowercase() == "json").then(|| "json".to_owned()),
    );
    if switch("DISABLE_STATS", false)? {
        return Ok(());
    }
    if switch("USE_STATSD", true)? {
        let target = address(&or("STATSD_HOST", "localhost"), &or("STATSD_PORT", "8125"));
        flags.set(
            "statsd",
            format!("{}://{target}", or("STATSD_PROTOCOL", "tcp")),
        );
        flags.set(
            "statsd-tags",
            given("EXTRA_TAGS").map(|pairs| with_equals(&pairs)),
        );
    }
    if switch("USE_PROMETHEUS", false)? {
        let listen = or("PROMETHEUS_ADDR", ":9090");
        let (host, port) = listen
            .rsplit_once(':')
            .ok_or("PROMETHEUS_ADDR needs a port, as in :9090")?;
        flags.set("metrics", address(host, port));
        flags.copy([("PROMETHEUS_MAPPER_YAML", "metrics-mapper")]);
    }
    Ok(())
}
