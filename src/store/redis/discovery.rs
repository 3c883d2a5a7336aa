//! Finds out which node serves each shard, by asking sentinels, a cluster, or DNS.

use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use foldhash::HashMap;
use redis::aio::MultiplexedConnection;
use redis::{ErrorKind, RedisError, RedisResult, ServerErrorKind, Value, from_redis_value};
use tokio::net::lookup_host;
use tokio::time::timeout;

use super::backend::RedisBackend;
use super::config::RedisConfig;
use super::dial::{NodeKind, dial};
use super::names::TAGS;
use super::node::Node;

const ANSWER_TIMEOUT: Duration = Duration::from_millis(500);
const DNS_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub enum Layout {
    Single(Node),
    /// The primary for each of [`TAGS`], where it has one.
    Cluster(Vec<Option<Node>>),
}

pub struct Discovery {
    /// The nodes or sentinels that can be asked for the layout. The one in front answered last.
    informants: VecDeque<Node>,
    /// To the informant in front.
    socket: Option<MultiplexedConnection>,
    /// Set once a node has said that it is not part of a cluster, so that it is not asked again.
    single: Option<Node>,
    /// The last answer of DNS for each node, which holds while DNS fails.
    resolved: HashMap<Node, Node>,
}

impl Discovery {
    pub fn new(config: &RedisConfig) -> Self {
        Self {
            informants: config.seeds.clone().into(),
            socket: None,
            single: None,
            resolved: HashMap::default(),
        }
    }

    /// For when something is wrong. The informant may be cut off from the rest, so the next one is
    /// asked, and a single node may have become part of a cluster.
    pub fn start_afresh(&mut self) {
        self.single = None;
        if self.informants.len() > 1 {
            self.next_informant();
        }
    }

    fn next_informant(&mut self) {
        self.socket = None;
        self.informants.rotate_left(1);
    }

    /// The layout, with the addresses of its nodes.
    pub async fn layout(&mut self, backend: &RedisBackend) -> Result<Layout, String> {
        match self.layout_by_name(backend).await? {
            Layout::Single(node) => match self.resolve(backend, &node).await {
                Ok(node) => Ok(Layout::Single(node)),
                Err(error) => Err(format!("{node}: {error}")),
            },
            Layout::Cluster(owners) => {
                let mut resolved = HashMap::default();
                for node in owners.iter().flatten() {
                    if !resolved.contains_key(node) {
                        resolved.insert(node, self.resolve(backend, node).await.ok());
                    }
                }
                let with_address = |owner: &Option<Node>| resolved.get(owner.as_ref()?)?.clone();
                Ok(Layout::Cluster(owners.iter().map(with_address).collect()))
            }
        }
    }

    /// Asks each informant in turn, until one answers.
    async fn layout_by_name(&mut self, backend: &RedisBackend) -> Result<Layout, String> {
        if let Some(node) = &self.single {
            return Ok(Layout::Single(node.clone()));
        }
        let mut last_failure = String::new();
        for informant in self.informants.clone() {
            match self.ask(backend, &informant).await {
                Ok(layout) => return Ok(layout),
                Err(error) => last_failure = format!("{informant}: {error}"),
            }
            self.next_informant();
        }
        Err(last_failure)
    }

    async fn resolve(&mut self, backend: &RedisBackend, node: &Node) -> io::Result<Node> {
        let Node::Tcp { host, port, .. } = node else {
            return Ok(node.clone());
        };
        let mut addresses = match look_up(backend, host, *port).await {
            Ok(addresses) => addresses,
            Err(error) => return self.resolved.get(node).cloned().ok_or(error),
        };
        // DNS may rotate its answers, and that must not look like another node.
        addresses.sort_unstable();
        let resolved = Node::Tcp {
            host: host.clone(),
            port: *port,
            addresses,
        };
        self.resolved.insert(node.clone(), resolved.clone());
        Ok(resolved)
    }

    async fn ask(&mut self, backend: &RedisBackend, informant: &Node) -> RedisResult<Layout> {
        let config = &backend.config;
        let socket = match self.socket.take() {
            Some(socket) => socket,
            None => {
                let kind = match config.sentinel_name {
                    Some(_) => NodeKind::Sentinel,
                    None => NodeKind::Data,
                };
                let node = self.resolve(backend, informant).await?;
                dial(config, &node, kind, ANSWER_TIMEOUT).await?
            }
        };
        let socket = self.socket.insert(socket);
        if let Some(name) = &config.sentinel_name {
            return ask_sentinel(socket, name).await.map(Layout::Single);
        }
        match redis::cmd("CLUSTER").arg("SLOTS").query_async(socket).await {
            Ok(ranges) => {
                let owners = owners(ranges, informant)?;
                self.update_informants(config, informant, &owners);
                Ok(Layout::Cluster(owners))
            }
            Err(error) if denies_cluster(&error) => {
                self.single = Some(informant.clone());
                self.socket = None;
                Ok(Layout::Single(informant.clone()))
            }
            Err(error) => Err(error),
        }
    }

    /// Every primary can be asked. Nodes that have left are forgotten, but the seeds never are.
    fn update_informants(&mut self, config: &RedisConfig, current: &Node, owners: &[Option<Node>]) {
        self.informants.retain(|node| {
            let is_owner = owners.iter().flatten().any(|owner| owner == node);
            node == current || is_owner || config.seeds.contains(node)
        });
        for owner in owners.iter().flatten() {
            if !self.informants.contains(owner) {
                self.informants.push_back(owner.clone());
            }
        }
    }
}

async fn look_up(backend: &RedisBackend, host: &str, port: u16) -> io::Result<Vec<IpAddr>> {
    if let Some(resolver) = &backend.resolver {
        return Ok(resolver(host));
    }
    let sockets = timeout(DNS_TIMEOUT, lookup_host((host, port))).await??;
    Ok(sockets.map(|socket| socket.ip()).collect())
}

async fn ask_sentinel(socket: &mut MultiplexedConnection, name: &str) -> RedisResult<Node> {
    let primary: Option<(String, u16)> = redis::cmd("SENTINEL")
        .arg("get-master-addr-by-name")
        .arg(name)
        .query_async(socket)
        .await?;
    let (host, port) = primary.ok_or((
        ErrorKind::MasterNameNotFoundBySentinel,
        "the sentinel knows no primary of this name",
    ))?;
    Ok(Node::named(host, port))
}

/// A node without cluster support answers with an error, and so does one that forbids the command.
fn denies_cluster(error: &RedisError) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Server(ServerErrorKind::ResponseError | ServerErrorKind::NoPerm)
    )
}

/// Reads the answer to `CLUSTER SLOTS`. Each range is its first slot, its last, its primary, and
/// then its replicas.
fn owners(ranges: Vec<Vec<Value>>, informant: &Node) -> RedisResult<Vec<Option<Node>>> {
    let mut owners = vec![None; TAGS.len()];
    for range in ranges {
        let [
            Value::Int(first),
            Value::Int(last),
            Value::Array(primary),
            ..,
        ] = &range[..]
        else {
            continue;
        };
        let [host, port, ..] = &primary[..] else {
            continue;
        };
        let host: Option<String> = from_redis_value(host.clone())?;
        // A node that does not know its own address is reached as the informant was.
        let host = match (host, informant) {
            (Some(host), _) if !matches!(&*host, "" | "?") => host,
            (_, Node::Tcp { host, .. }) => host.clone(),
            (_, Node::Unix(_)) => continue,
        };
        let node = Node::named(host, from_redis_value(port.clone())?);
        for (owner, tag) in owners.iter_mut().zip(TAGS.iter()) {
            if (*first..=*last).contains(&(tag.slot as i64)) {
                *owner = Some(node.clone());
            }
        }
    }
    Ok(owners)
}
