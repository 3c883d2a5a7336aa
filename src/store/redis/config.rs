//! Where Redis is, and how to log in. This is plain data.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use redis::{ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo};

use super::node::Node;
use crate::secret::Secret;

pub const DEFAULT_PREFIX: &str = "weir";
const DEFAULT_TIMEOUT: Duration = Duration::from_millis(50);
const SENTINEL_PORT: u16 = 26379;

/// Where Redis is, and how to log in.
#[derive(Clone)]
pub struct RedisConfig {
    /// A single node, any nodes of a cluster, or sentinels.
    pub(super) seeds: Vec<Node>,
    /// The name by which the sentinels know the primary.
    pub(super) sentinel_name: Option<String>,
    pub(super) database: i64,
    /// The most counters that are kept in memory for when Redis fails.
    pub(super) max_keys: usize,
    /// Set by a `rediss` URL.
    pub tls: Option<TlsFiles>,
    /// For the nodes. It starts as the URL has it.
    pub login: Login,
    /// For the sentinels.
    pub sentinel_login: Login,
    /// A secret that all replicas were given. Only its fingerprint is stored.
    pub secret: Option<Secret>,
    /// What the keys start with.
    pub prefix: String,
    /// The longest that a call waits for Redis.
    pub timeout: Duration,
}

/// A user of Redis.
#[derive(Clone, Default)]
pub struct Login {
    /// Redis's default user if there is none.
    pub user: Option<String>,
    /// The password itself.
    pub password: Option<String>,
    /// A file with the password. It is read anew for each connection, so it can be rotated.
    pub password_file: Option<PathBuf>,
}

/// PEM files, read anew for each connection.
#[derive(Clone, Debug, Default)]
pub struct TlsFiles {
    /// The system's authorities if there is none.
    pub authority: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl RedisConfig {
    /// Takes `redis://`, `rediss://` and `unix://` URLs, the first two with any number of hosts,
    /// and `redis+sentinel://HOSTS/NAME[/DB]`. While Redis fails, up to `max_keys` counters in
    /// memory take its place. No error repeats the URL, which may hold a password.
    pub fn new(url: &str, max_keys: usize) -> io::Result<Self> {
        let url = UrlParts::split(url)?;
        let mut seeds = Vec::new();
        let mut settings = RedisConnectionInfo::default();
        let mut tls = None;
        // The client library reads a URL with one host, so each host gets a URL of its own.
        for host in url.hosts.split(',').map(str::trim) {
            let info = format!("{}://{}{host}{}", url.scheme, url.login, url.path)
                .into_connection_info()
                .map_err(|error| bad_url(&error.to_string()))?;
            let is_tls = matches!(info.addr(), ConnectionAddr::TcpTls { .. });
            tls = is_tls.then(TlsFiles::default);
            settings = info.redis_settings().clone();
            let is_default_sentinel = url.sentinel_name.is_some() && !has_port(host);
            seeds.push(match info.addr().clone() {
                ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                    Node::named(
                        host,
                        if is_default_sentinel {
                            SENTINEL_PORT
                        } else {
                            port
                        },
                    )
                }
                ConnectionAddr::Unix(path) => Node::Unix(path),
                _ => return Err(bad_url("this kind of address is not supported")),
            });
        }
        Ok(Self {
            seeds,
            sentinel_name: url.sentinel_name.map(str::to_owned),
            database: settings.db(),
            max_keys,
            tls,
            login: Login {
                user: settings.username().map(Into::into),
                password: settings.password().map(Into::into),
                password_file: None,
            },
            sentinel_login: Login::default(),
            secret: None,
            prefix: DEFAULT_PREFIX.to_owned(),
            timeout: DEFAULT_TIMEOUT,
        })
    }
}

struct UrlParts<'u> {
    /// Without `+sentinel` or `+cluster`.
    scheme: &'u str,
    /// With its `@`, or empty.
    login: &'u str,
    /// Separated by commas.
    hosts: &'u str,
    sentinel_name: Option<&'u str>,
    /// The database or the socket's path, and any query.
    path: &'u str,
}

impl<'u> UrlParts<'u> {
    fn split(url: &'u str) -> io::Result<Self> {
        let Some((scheme, rest)) = url.trim().split_once("://") else {
            return Err(bad_url("there is no scheme"));
        };
        // A socket's path may hold an `@` of its own.
        let login_length = match rest.rfind('@') {
            Some(at) if !scheme.contains("unix") => at + 1,
            _ => 0,
        };
        let (login, rest) = rest.split_at(login_length);
        let (hosts, mut path) = split_before(rest, &['/', '?']);
        let mut sentinel_name = None;
        if scheme.ends_with("+sentinel") {
            let Some(rest) = path.strip_prefix('/').filter(|rest| !rest.is_empty()) else {
                return Err(bad_url("the primary's name is missing after the sentinels"));
            };
            let (name, database) = split_before(rest, &['/']);
            sentinel_name = Some(name);
            path = database;
        }
        let scheme = scheme.trim_end_matches("+sentinel");
        Ok(Self {
            scheme: scheme.trim_end_matches("+cluster"),
            login,
            hosts,
            sentinel_name,
            path,
        })
    }
}

fn split_before<'t>(text: &'t str, marks: &[char]) -> (&'t str, &'t str) {
    text.split_at(text.find(marks).unwrap_or(text.len()))
}

/// The colons within an IPv6 address's brackets do not count.
fn has_port(host: &str) -> bool {
    let after_brackets = host.rsplit(']').next();
    after_brackets.is_some_and(|end| end.contains(':'))
}

fn bad_url(cause: &str) -> io::Error {
    io::Error::other(format!(
        "expected a URL such as redis://host:6379, but {cause}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seeds(url: &str) -> Vec<String> {
        let config = RedisConfig::new(url, 1).unwrap();
        config.seeds.iter().map(Node::to_string).collect()
    }

    #[test]
    fn a_url_takes_several_hosts() {
        assert_eq!(seeds("redis://u:p@a, b:7000/2"), ["a:6379", "b:7000"]);
        assert_eq!(seeds("unix:///run/a@b.sock"), ["/run/a@b.sock"]);
    }

    #[test]
    fn sentinels_have_their_own_default_port() {
        let url = "rediss+sentinel://[::1],b:7000/main/3";
        assert_eq!(seeds(url), ["::1:26379", "b:7000"]);
        let config = RedisConfig::new(url, 1).unwrap();
        assert_eq!(config.sentinel_name.as_deref(), Some("main"));
        assert_eq!(config.database, 3);
        assert!(config.tls.is_some());
    }
}
