//! Opens a connection to one node, with the config's login and certificates.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use redis::aio::MultiplexedConnection;
use redis::io::AsyncDNSResolver;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, IntoConnectionInfo,
    RedisConnectionInfo, RedisFuture, RedisResult, TlsCertificates,
};

use super::config::{RedisConfig, TlsFiles};
use super::node::Node;
use crate::secret::read_word;

/// Sentinels have a login of their own.
#[derive(Clone, Copy)]
pub enum NodeKind {
    Data,
    Sentinel,
}

/// The client library never sends a command twice on such a connection, and weir relies on that.
pub async fn dial(
    config: &RedisConfig,
    node: &Node,
    kind: NodeKind,
    response_timeout: Duration,
) -> RedisResult<MultiplexedConnection> {
    let mut settings = AsyncConnectionConfig::new().set_response_timeout(Some(response_timeout));
    if let Node::Tcp { addresses, .. } = node {
        settings = settings.set_dns_resolver(Pinned(addresses.clone()));
    }
    let client = client(config, node, kind)?;
    client
        .get_multiplexed_async_connection_with_config(&settings)
        .await
}

/// Reads every file that the config names, so that a wrong path stops start-up instead of looking
/// like an outage.
pub fn check_files(config: &RedisConfig) -> RedisResult<()> {
    if let Some(node) = config.seeds.first() {
        client(config, node, NodeKind::Data)?;
        client(config, node, NodeKind::Sentinel)?;
    }
    Ok(())
}

fn client(config: &RedisConfig, node: &Node, kind: NodeKind) -> RedisResult<Client> {
    let address = match node.clone() {
        Node::Tcp { host, port, .. } if config.tls.is_some() => ConnectionAddr::TcpTls {
            host,
            port,
            insecure: false,
            tls_params: None,
        },
        Node::Tcp { host, port, .. } => ConnectionAddr::Tcp(host, port),
        Node::Unix(path) => ConnectionAddr::Unix(path),
    };
    let info = address
        .into_connection_info()?
        .set_redis_settings(login_settings(config, kind)?)
        .set_tcp_settings(TcpSettings::default().set_nodelay(true));
    match &config.tls {
        Some(files) => Client::build_with_tls(info, certificates(files)?),
        None => Client::open(info),
    }
}

fn login_settings(config: &RedisConfig, kind: NodeKind) -> io::Result<RedisConnectionInfo> {
    let mut settings = RedisConnectionInfo::default().set_skip_set_lib_name();
    let login = match kind {
        NodeKind::Sentinel => &config.sentinel_login,
        NodeKind::Data => {
            settings = settings.set_db(config.database);
            &config.login
        }
    };
    if let Some(user) = &login.user {
        settings = settings.set_username(user);
    }
    if let Some(path) = &login.password_file {
        settings = settings.set_password(read_word(path)?);
    } else if let Some(password) = &login.password {
        settings = settings.set_password(password);
    }
    Ok(settings)
}

fn certificates(files: &TlsFiles) -> io::Result<TlsCertificates> {
    let client_tls = match &files.identity {
        Some((certificate, key)) => Some(ClientTlsConfig {
            client_cert: read(certificate)?,
            client_key: read(key)?,
        }),
        None => None,
    };
    let root_cert = files.authority.as_deref().map(read).transpose()?;
    Ok(TlsCertificates {
        client_tls,
        root_cert,
    })
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    fs::read(path).map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
}

/// Makes a connection go to the addresses that discovery found, while TLS still checks the name.
struct Pinned(Vec<IpAddr>);

impl AsyncDNSResolver for Pinned {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _host: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        let sockets = self.0.iter().map(move |ip| SocketAddr::new(*ip, port));
        let sockets: Box<dyn Iterator<Item = SocketAddr> + Send> = Box::new(sockets);
        Box::pin(std::future::ready(Ok(sockets)))
    }
}
