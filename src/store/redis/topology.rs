//! The background task that keeps a connection to every node that serves a shard.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::config::RedisConfig;
use super::connection::Connection;
use super::discovery::{Discovery, Layout};
use super::heartbeat::Heartbeat;
use super::names::TAGS;
use super::node::Node;
use super::nodes::{Nodes, Routes};
use crate::store::interface::Health;

const PERIOD: Duration = Duration::from_secs(1);
const PERIOD_IN_TROUBLE: Duration = Duration::from_millis(200);

pub struct Topology {
    discovery: Discovery,
    heartbeat: Heartbeat,
    /// As of the last refresh.
    health: Option<Health>,
}

impl Topology {
    pub fn new(config: &RedisConfig) -> Self {
        Self {
            discovery: Discovery::new(config),
            heartbeat: Heartbeat::default(),
            health: None,
        }
    }

    /// Runs until the store is dropped.
    pub async fn run(mut self, nodes: Weak<Nodes>) {
        while let Some(shared) = nodes.upgrade().map(|nodes| nodes.shared.clone()) {
            sleep(PERIOD_IN_TROUBLE).await;
            let rest_of_period = PERIOD - PERIOD_IN_TROUBLE;
            let is_in_trouble = !self.is_up()
                || timeout(rest_of_period, shared.trouble.notified())
                    .await
                    .is_ok();
            if is_in_trouble {
                self.discovery.start_afresh();
            }
            if let Some(nodes) = nodes.upgrade() {
                self.refresh(&nodes).await;
            }
        }
    }

    fn is_up(&self) -> bool {
        self.health == Some(Health::Up)
    }

    /// Looks for the nodes, connects to new ones, and sends a heartbeat.
    pub async fn refresh(&mut self, nodes: &Nodes) {
        match self.discovery.layout(&nodes.shared.backend).await {
            Ok(layout) => reconnect(nodes, layout).await,
            Err(cause) => nodes.deployment.lock().last_failure = Some(cause),
        }
        if !self.is_up() {
            self.heartbeat.prolong_last_count();
        }
        self.heartbeat.beat(nodes).await;

        let health = nodes.health();
        if self.health.as_ref() == Some(&health) {
            return;
        }
        let mut logged = nodes.shared.backend.replica.logged_health.lock();
        if logged.as_ref() != Some(&health) {
            log_health(&health);
            *logged = Some(health.clone());
        }
        self.health = Some(health);
    }
}

fn log_health(health: &Health) {
    match health {
        Health::Up => tracing::info!("counting in Redis"),
        Health::Down(cause) => {
            tracing::warn!(cause, "Redis is unusable; each route's on_failure applies");
        }
        Health::WrongSecret => tracing::error!(
            "this replica's secret is not the one that Redis knows; give all replicas the same --secret-file"
        ),
    }
}

/// Routes each shard to its owner, keeping the connections that are still right. One that is no
/// longer needed ends once its calls in flight have their answers.
async fn reconnect(nodes: &Nodes, layout: Layout) {
    let clustered = matches!(layout, Layout::Cluster(_));
    let owners = match layout {
        Layout::Single(node) => vec![Some(node); TAGS.len()],
        Layout::Cluster(owners) => owners,
    };
    let old_routes = nodes.routes.load_full();
    let mut connections: Vec<Arc<Connection>> = Vec::new();
    if old_routes.clustered == clustered {
        connections.extend(old_routes.all().cloned());
    }

    let mut missing: Vec<&Node> = Vec::new();
    for node in owners.iter().flatten() {
        let is_connected = connections.iter().any(|open| open.node == *node);
        if !is_connected && !missing.contains(&node) {
            missing.push(node);
        }
    }
    let start = |node: &Node| Connection::start(nodes.shared.clone(), node.clone(), clustered);
    connections.extend(join_all(missing.into_iter().map(start)).await);

    let connection_to = |owner: &Option<Node>| {
        let owner = owner.as_ref()?;
        connections.iter().find(|open| open.node == *owner).cloned()
    };
    nodes.routes.store(Arc::new(Routes {
        clustered,
        connections: owners.iter().map(connection_to).collect(),
    }));
}
