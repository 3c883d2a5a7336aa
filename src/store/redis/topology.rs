//! Keeps a link to every node that serves a shard, and this replica known to the others.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::config::Node;
use super::connection::Connection;
use super::discovery::{Discovery, Layout};
use super::names::{META, TAGS};
use super::script::Script;
use super::{Estimate, Inner};
use crate::store::Health;
use crate::time::Micros;

static HEARTBEAT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("heartbeat.lua")));

const PERIOD: Duration = Duration::from_secs(1);
const PERIOD_IN_TROUBLE: Duration = Duration::from_millis(200);
const REPLICA_LIFETIME_MS: u64 = 5_000;
/// After an outage the other replicas need a moment to come back, so a count holds this long.
const COUNT_HOLDS: Duration = Duration::from_secs(2);

/// The link for each of [`TAGS`], where there is one.
#[derive(Default)]
pub struct Routes {
    pub clustered: bool,
    links: Vec<Option<Arc<Connection>>>,
}

impl Routes {
    pub fn link(&self, place: usize) -> Option<&Arc<Connection>> {
        self.links.get(place)?.as_ref()
    }

    pub fn links(&self) -> impl Iterator<Item = Option<&Arc<Connection>>> {
        (0..TAGS.len()).map(|place| self.link(place))
    }
}

pub struct Topology {
    discovery: Discovery,
    counts: VecDeque<(Instant, u64)>,
    health: Option<Health>,
}

impl Topology {
    pub fn new(store: &Inner) -> Self {
        Self {
            discovery: Discovery::new(&store.shared.config),
            counts: VecDeque::new(),
            health: None,
        }
    }

    /// Runs until the store is dropped.
    pub async fn run(mut self, store: Weak<Inner>) {
        while let Some(shared) = store.upgrade().map(|store| store.shared.clone()) {
            tokio::time::sleep(PERIOD_IN_TROUBLE).await;
            let troubled = self.health != Some(Health::Up)
                || tokio::time::timeout(PERIOD - PERIOD_IN_TROUBLE, shared.trouble.notified())
                    .await
                    .is_ok();
            if troubled {
                self.discovery.doubt();
                self.discovery.forget_single();
            }
            if let Some(store) = store.upgrade() {
                self.tend(&store).await;
            }
        }
    }

    pub async fn tend(&mut self, store: &Inner) {
        match self.discovery.layout(&store.shared.config).await {
            Ok(layout) => relink(store, layout).await,
            Err(cause) => store.known.lock().unfound = cause,
        }
        self.beat(store).await;

        let health = store.health();
        let is_news =
            |known: &mut Option<Health>| known.replace(health.clone()).as_ref() != Some(&health);
        if is_news(&mut self.health) && is_news(&mut store.shared.config.logged.lock()) {
            match health {
                Health::Up => tracing::info!("counting in Redis"),
                Health::Down(cause) => {
                    tracing::warn!(cause, "Redis is unusable; each route's on_failure applies")
                }
                Health::WrongSecret => tracing::error!(
                    "this replica's secret is not the one that Redis knows; give all replicas the same --secret-file"
                ),
            }
        }
    }

    async fn beat(&mut self, store: &Inner) {
        let (shared, own) = (&store.shared, store.known.lock().secret);
        let Some(mut connection) = store
            .routes
            .load()
            .link(META)
            .and_then(|link| link.connection())
        else {
            return;
        };
        let (given, asked) = (shared.config.secret.is_some(), Instant::now());
        let keys = ["secret", "replicas"].map(|name| shared.names.meta(name));
        let answer = HEARTBEAT.run(&mut connection, |command| {
            command
                .arg(keys.len())
                .arg(&keys)
                .arg(own.offer(given))
                .arg(shared.config.replica)
                .arg(REPLICA_LIFETIME_MS);
        });
        let (now, stored, replicas): (Micros, String, u64) = match answer.await {
            Ok(answer) => answer,
            Err(error) => return store.known.lock().unfound = error.to_string(),
        };

        // The last count from before an outage holds from the first answer after it.
        let last = self
            .counts
            .back()
            .filter(|_| self.health != Some(Health::Up))
            .map(|(_, count)| (asked, *count));
        self.counts.retain(|(at, _)| at.elapsed() < COUNT_HOLDS);
        self.counts
            .extend(last.into_iter().chain([(asked, replicas)]));
        let (agreed, mut known) = (own.agree(given, &stored), store.known.lock());
        known.secret = agreed.unwrap_or(own);
        known.agreed = Some(agreed.is_some());
        known.replicas = self
            .counts
            .iter()
            .map(|(_, count)| *count)
            .max()
            .unwrap_or(1);
        known.time = Estimate(now, asked);
    }
}

/// A link that is no longer needed ends once its calls in flight have their answers.
async fn relink(store: &Inner, layout: Layout) {
    let (clustered, nodes) = match layout {
        Layout::Single(node) => (false, vec![Some(node); TAGS.len()]),
        Layout::Cluster(owners) => (true, owners),
    };
    let old = store.routes.load_full();
    let mut links: Vec<Arc<Connection>> = old
        .links()
        .flatten()
        .filter(|_| old.clustered == clustered)
        .cloned()
        .collect();
    let mut missing: Vec<&Node> = Vec::new();
    for node in nodes.iter().flatten() {
        if !links.iter().any(|link| link.node == *node) && !missing.contains(&node) {
            missing.push(node);
        }
    }
    links.extend(
        join_all(
            missing
                .into_iter()
                .map(|node| Connection::start(store.shared.clone(), node.clone(), clustered)),
        )
        .await,
    );
    let link_to = |node: &Option<Node>| {
        links
            .iter()
            .find(|link| Some(&link.node) == node.as_ref())
            .cloned()
    };
    store.routes.store(Arc::new(Routes {
        clustered,
        links: nodes.iter().map(link_to).collect(),
    }));
}
