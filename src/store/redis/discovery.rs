//! Finds out which node serves each shard: by asking sentinels, a cluster, or DNS.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use redis::aio::MultiplexedConnection;
use redis::{ErrorKind, RedisError, RedisResult, ServerErrorKind, Value, from_redis_value};

use super::config::{Node, RedisConfig};
use super::names::TAGS;

const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub enum Layout {
    Single(Node),
    /// The primary for each of [`TAGS`].
    Cluster(Vec<Option<Node>>),
}

pub struct Discovery {
    /// Whom to ask, the last to have answered first.
    informants: VecDeque<Node>,
    connection: Option<MultiplexedConnection>,
    /// Set once the node has said that it is not part of a cluster.
    single: Option<Node>,
    looked_up: HashMap<Node, Node>,
}

impl Discovery {
    pub fn new(config: &RedisConfig) -> Self {
        Self {
            informants: config.seeds.clone().into(),
            connection: None,
            single: None,
            looked_up: HashMap::default(),
        }
    }

    /// Has the next question go to another informant, since this one may be cut off from the rest.
    pub fn doubt(&mut self) {
        if self.informants.len() > 1 {
            self.connection = None;
            self.informants.rotate_left(1);
        }
    }

    pub async fn layout(&mut self, config: &RedisConfig) -> Result<Layout, String> {
        let mut named = self
            .single
            .clone()
            .map(Layout::Single)
            .ok_or_else(String::new);
        for _ in 0..self.informants.len() {
            let (Err(_), Some(informant)) = (&named, self.informants.front().cloned()) else {
                break;
            };
            named = self
                .ask(config, &informant)
                .await
                .map_err(|error| format!("{informant}: {error}"));
            if named.is_err() {
                self.connection = None;
                self.informants.rotate_left(1);
            }
        }
        match named? {
            Layout::Single(node) => Ok(Layout::Single(
                self.look_up(config, &node)
                    .await
                    .map_err(|error| format!("{node}: {error}"))?,
            )),
            Layout::Cluster(mut owners) => {
                let mut found = HashMap::default();
                for owner in &mut owners {
                    let Some(node) = owner.take() else { continue };
                    if !found.contains_key(&node) {
                        found.insert(node.clone(), self.look_up(config, &node).await.ok());
                    }
                    *owner = found.get(&node).cloned().flatten();
                }
                Ok(Layout::Cluster(owners))
            }
        }
    }

    /// While DNS fails, its last answer holds.
    async fn look_up(&mut self, config: &RedisConfig, node: &Node) -> std::io::Result<Node> {
        match config.look_up(node).await {
            Ok(found) => Ok(self
                .looked_up
                .entry(node.clone())
                .insert_entry(found)
                .get()
                .clone()),
            Err(error) => self.looked_up.get(node).cloned().ok_or(error),
        }
    }

    async fn ask(&mut self, config: &RedisConfig, informant: &Node) -> RedisResult<Layout> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                config
                    .connect(
                        &self.look_up(config, informant).await?,
                        config.sentinel_name.is_some(),
                        PATIENCE,
                    )
                    .await?
            }
        };
        let connection = self.connection.insert(connection);
        if let Some(name) = &config.sentinel_name {
            let primary: Option<(String, u16)> = redis::cmd("SENTINEL")
                .arg("get-master-addr-by-name")
                .arg(name)
                .query_async(connection)
                .await?;
            let (host, port) = primary.ok_or((
                ErrorKind::MasterNameNotFoundBySentinel,
                "the sentinel knows no primary of this name",
            ))?;
            return Ok(Layout::Single(Node::named(host, port)));
        }
        match redis::cmd("CLUSTER")
            .arg("SLOTS")
            .query_async(connection)
            .await
        {
            Ok(ranges) => {
                let owners = owners(ranges, informant)?;
                // Nodes that have left are forgotten, but the seeds never are.
                self.informants.retain(|node| {
                    node == informant
                        || config.seeds.contains(node)
                        || owners.contains(&Some(node.clone()))
                });
                for node in owners.iter().flatten() {
                    if !self.informants.contains(node) {
                        self.informants.push_back(node.clone());
                    }
                }
                Ok(Layout::Cluster(owners))
            }
            Err(error) if denies_cluster(&error) => {
                (self.single, self.connection) = (Some(informant.clone()), None);
                Ok(Layout::Single(informant.clone()))
            }
            Err(error) => Err(error),
        }
    }

    /// Has the next question find out again whether the node is part of a cluster.
    pub fn forget_single(&mut self) {
        self.single = None;
    }
}

fn denies_cluster(error: &RedisError) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Server(ServerErrorKind::ResponseError | ServerErrorKind::NoPerm)
    )
}

/// Each range is its first slot, its last, its primary, and then its replicas.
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
        let host = match (from_redis_value::<Option<String>>(host.clone())?, informant) {
            (Some(host), _) if !matches!(&*host, "" | "?") => host,
            (_, Node::Tcp { host, .. }) => host.clone(),
            (_, Node::Unix(_)) => continue,
        };
        let node = Node::named(host, from_redis_value(port.clone())?);
        let covered = owners
            .iter_mut()
            .zip(TAGS.iter())
            .filter(|(_, (_, slot))| (*first..=*last).contains(&i64::from(*slot)));
        covered.for_each(|(owner, _)| *owner = Some(node.clone()));
    }
    Ok(owners)
}
