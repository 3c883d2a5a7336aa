//! Where Redis is, and how to connect to one of its nodes.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs, io};

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::io::AsyncDNSResolver;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, IntoConnectionInfo,
    RedisConnectionInfo, RedisFuture, RedisResult, TlsCertificates,
};

use crate::secret::Secret;
use crate::store::Health;
use crate::store::local::fallback::Fallback;
use crate::store::local::refusal_cache::Refunds;
use crate::time::Clock;

pub const DEFAULT_PREFIX: &str = "weir";
const DEFAULT_TIMEOUT: Duration = Duration::from_millis(50);

const SENTINEL_PORT: u16 = 26379;

pub type Resolver = Arc<dyn Fn(&str) -> Vec<IpAddr> + Send + Sync>;

/// Where Redis is, and how to log in. Limiters started from clones of one config count as one replica.
#[derive(Clone)]
pub struct RedisConfig {
    /// A single node, any nodes of a cluster, or sentinels.
    pub(super) seeds: Vec<Node>,
    /// The name by which the sentinels know the primary.
    pub(super) sentinel_name: Option<String>,
    pub(super) replica: u64,
    /// Offered to the store if it has no secret yet.
    pub(super) offered_secret: Secret,
    pub(super) fallback: Arc<Fallback>,
    pub(super) refunds: Arc<Refunds>,
    /// The health that any of the replica's stores last logged.
    pub(super) logged: Arc<Mutex<Option<Health>>>,
    database: i64,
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
    /// The replica's clock, which serves until Redis has told its time.
    #[doc(hidden)]
    pub clock: Clock,
    /// Makes Redis count by `clock` instead of its own, for simulations and tests.
    #[doc(hidden)]
    pub impose_clock: bool,
    /// Stands in for the system's name look-up.
    #[doc(hidden)]
    pub resolver: Option<Resolver>,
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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    /// With the addresses that the name had when it was last looked up.
    Tcp {
        host: String,
        port: u16,
        addresses: Vec<IpAddr>,
    },
    Unix(PathBuf),
}

impl Node {
    pub fn named(host: String, port: u16) -> Self {
        Self::Tcp {
            host,
            port,
            addresses: Vec::new(),
        }
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port, .. } => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

impl RedisConfig {
    /// Takes `redis://`, `rediss://` and `unix://` URLs, the first two with any number of hosts,
    /// and `redis+sentinel://HOSTS/NAME[/DB]`. While Redis fails, up to `max_keys` counters stand
    /// in for it. No error repeats the URL, which may hold a password.
    pub fn new(url: &str, max_keys: usize) -> io::Result<Self> {
        let wrong = |cause: &str| {
            io::Error::other(format!(
                "expected a URL such as redis://host:6379, but {cause}"
            ))
        };
        let (scheme, rest) = url
            .trim()
            .split_once("://")
            .ok_or_else(|| wrong("there is no scheme"))?;
        let (login, rest) = rest.split_at(
            rest.rfind('@')
                .filter(|_| !scheme.contains("unix"))
                .map_or(0, |at| at + 1),
        );
        let (hosts, mut path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let mut sentinel_name = None;
        if scheme.ends_with("+sentinel") {
            let named = path
                .strip_prefix('/')
                .filter(|named| !named.is_empty())
                .ok_or_else(|| wrong("the primary's name is missing after the sentinels"))?;
            let (name, database) = named.split_at(named.find('/').unwrap_or(named.len()));
            (sentinel_name, path) = (Some(name.to_owned()), database);
        }

        let scheme = scheme
            .trim_end_matches("+sentinel")
            .trim_end_matches("+cluster");
        let (mut seeds, mut settings, mut tls) = (Vec::new(), RedisConnectionInfo::default(), None);
        for host in hosts.split(',').map(str::trim) {
            let info = format!("{scheme}://{login}{host}{path}")
                .into_connection_info()
                .map_err(|error| wrong(&error.to_string()))?;
            let has_port = host.rsplit(']').next().is_some_and(|end| end.contains(':'));
            let port = |port| {
                if sentinel_name.is_some() && !has_port {
                    SENTINEL_PORT
                } else {
                    port
                }
            };
            tls = matches!(info.addr(), ConnectionAddr::TcpTls { .. }).then(TlsFiles::default);
            settings = info.redis_settings().clone();
            seeds.push(match info.addr().clone() {
                ConnectionAddr::Tcp(host, given)
                | ConnectionAddr::TcpTls {
                    host, port: given, ..
                } => Node::named(host, port(given)),
                ConnectionAddr::Unix(path) => Node::Unix(path),
                _ => return Err(wrong("this kind of address is not supported")),
            });
        }
        Ok(Self {
            seeds,
            sentinel_name,
            replica: getrandom::u64().map_err(io::Error::other)?,
            offered_secret: Secret::random()?,
            fallback: Arc::new(Fallback::new(max_keys)),
            refunds: Arc::default(),
            logged: Arc::default(),
            database: settings.db(),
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
            clock: Clock::system(),
            impose_clock: false,
            resolver: None,
        })
    }

    /// Reads every file, so that a wrong path stops start-up instead of looking like an outage.
    pub(crate) fn check(&self) -> io::Result<()> {
        if self.prefix.contains(['{', '}']) {
            return Err(io::Error::other(
                "a key prefix with braces would put all keys on one shard",
            ));
        }
        for (node, is_sentinel) in self
            .seeds
            .iter()
            .take(1)
            .flat_map(|node| [(node, false), (node, true)])
        {
            self.client(node, is_sentinel).map_err(io::Error::other)?;
        }
        Ok(())
    }

    fn client(&self, node: &Node, is_sentinel: bool) -> RedisResult<Client> {
        let (login, database) = if is_sentinel {
            (&self.sentinel_login, 0)
        } else {
            (&self.login, self.database)
        };
        let mut settings = RedisConnectionInfo::default()
            .set_db(database)
            .set_skip_set_lib_name();
        if let Some(user) = &login.user {
            settings = settings.set_username(user);
        }
        if let Some(path) = &login.password_file {
            settings = settings.set_password(crate::secret::read_word(path)?);
        } else if let Some(password) = &login.password {
            settings = settings.set_password(password);
        }
        let address = match (node.clone(), &self.tls) {
            (Node::Tcp { host, port, .. }, None) => ConnectionAddr::Tcp(host, port),
            (Node::Tcp { host, port, .. }, Some(_)) => ConnectionAddr::TcpTls {
                host,
                port,
                insecure: false,
                tls_params: None,
            },
            (Node::Unix(path), _) => ConnectionAddr::Unix(path),
        };
        let info = address.into_connection_info()?.set_redis_settings(settings);
        let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let Some(TlsFiles {
            authority,
            identity,
        }) = &self.tls
        else {
            return Client::open(info);
        };
        let identity = identity.as_ref().map(|(certificate, key)| {
            io::Result::Ok(ClientTlsConfig {
                client_cert: read(certificate)?,
                client_key: read(key)?,
            })
        });
        Client::build_with_tls(
            info,
            TlsCertificates {
                client_tls: identity.transpose()?,
                root_cert: authority.as_deref().map(read).transpose()?,
            },
        )
    }

    /// The client library never sends a command twice on such a connection.
    pub(super) async fn connect(
        &self,
        node: &Node,
        is_sentinel: bool,
        patience: Duration,
    ) -> RedisResult<MultiplexedConnection> {
        let mut settings = AsyncConnectionConfig::new().set_response_timeout(Some(patience));
        if let Node::Tcp { addresses, .. } = node {
            settings = settings.set_dns_resolver(Known(addresses.clone()));
        }
        self.client(node, is_sentinel)?
            .get_multiplexed_async_connection_with_config(&settings)
            .await
    }

    /// The node with the addresses that its name has now.
    pub(super) async fn look_up(&self, node: &Node) -> io::Result<Node> {
        let Node::Tcp { host, port, .. } = node else {
            return Ok(node.clone());
        };
        let mut addresses: Vec<IpAddr> = match &self.resolver {
            Some(resolver) => resolver(host),
            None => {
                let found = tokio::time::timeout(
                    Duration::from_secs(2),
                    tokio::net::lookup_host((&**host, *port)),
                )
                .await?;
                found?.map(|address| address.ip()).collect()
            }
        };
        addresses.sort_unstable();
        Ok(Node::Tcp {
            host: host.clone(),
            port: *port,
            addresses,
        })
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    fs::read(path).map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
}

/// Keeps a connection to the addresses that its node was known by, while TLS checks the name.
struct Known(Vec<IpAddr>);

impl AsyncDNSResolver for Known {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async move {
            Ok(Box::new(
                self.0
                    .iter()
                    .map(move |address| SocketAddr::new(*address, port)),
            ) as Box<_>)
        })
    }
}
