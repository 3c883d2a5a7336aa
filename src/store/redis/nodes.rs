//! A store's connections by shard, and what Redis last told it about the deployment.

use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use tokio::time::timeout_at;

use super::clock::NodeClock;
use super::connection::{Answer, Connection};
use super::names::{META, TAGS};
use super::shared::Shared;
use crate::secret::{Secret, SecretOffer};
use crate::store::error::StoreError;
use crate::store::interface::{Health, View};
use crate::store::operation::{Operation, Undo};
use crate::store::outcome::Outcome;
use crate::time::EstimatedTime;

pub struct Nodes {
    pub shared: Arc<Shared>,
    pub routes: ArcSwap<Routes>,
    pub deployment: Mutex<Deployment>,
}

/// The connection for each of [`TAGS`], where there is one.
#[derive(Default)]
pub struct Routes {
    pub clustered: bool,
    pub connections: Vec<Option<Arc<Connection>>>,
}

impl Routes {
    pub fn connection(&self, shard: usize) -> Option<&Arc<Connection>> {
        self.connections.get(shard)?.as_ref()
    }

    /// A node that serves several shards comes once for each.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Connection>> {
        self.connections.iter().flatten()
    }
}

/// What the last heartbeat found.
pub struct Deployment {
    pub secret: Secret,
    pub agreement: Agreement,
    pub replicas: u64,
    pub clock: NodeClock,
    /// Why discovery or the heartbeat last failed.
    pub last_failure: Option<String>,
}

/// Whether the other replicas have this replica's secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Agreement {
    /// Redis has not answered yet, and the operator gave the secret, so the others should have it.
    Presumed,
    /// Redis has not answered yet, and this replica made its secret up.
    Unknown,
    Reached,
    Refused,
}

impl Agreement {
    /// Keys made with a secret that the others lack would be counted apart from theirs.
    fn allows_counting(self) -> bool {
        match self {
            Self::Presumed | Self::Reached => true,
            Self::Unknown | Self::Refused => false,
        }
    }
}

/// Why an operation has no outcome from Redis.
pub enum NoOutcome {
    Failed(StoreError),
    /// The deadline has passed, and this answer is still to come.
    TimedOut(Answer),
}

impl Nodes {
    pub fn new(shared: Shared) -> Self {
        let offer = shared.backend.replica.secret_offer;
        let deployment = Deployment {
            secret: offer.secret(),
            agreement: match offer {
                SecretOffer::Given(_) => Agreement::Presumed,
                SecretOffer::Made(_) => Agreement::Unknown,
            },
            replicas: 1,
            clock: NodeClock {
                told: shared.backend.time.own_clock().now(),
                asked: Instant::now(),
            },
            last_failure: None,
        };
        Self {
            shared: Arc::new(shared),
            routes: ArcSwap::default(),
            deployment: Mutex::new(deployment),
        }
    }

    pub fn view(&self) -> View {
        let sharded = self.is_clustered();
        let deployment = self.deployment.lock();
        let now = match self.shared.backend.time.imposed() {
            Some(clock) => EstimatedTime::new(clock.now()),
            None => deployment.clock.at(Instant::now()),
        };
        View {
            now,
            secret: deployment.secret,
            secret_is_provisional: deployment.agreement == Agreement::Unknown,
            replicas: deployment.replicas,
            sharded,
        }
    }

    pub fn is_clustered(&self) -> bool {
        self.routes.load().clustered
    }

    pub fn health(&self) -> Health {
        let routes = self.routes.load();
        let fault = routes.all().find_map(|connection| connection.fault());
        let deployment = self.deployment.lock();
        if deployment.agreement == Agreement::Refused {
            return Health::WrongSecret;
        }
        if let Some(cause) = fault {
            return Health::Down(cause);
        }
        if routes.all().count() == TAGS.len() && deployment.agreement.allows_counting() {
            return Health::Up;
        }
        let cause = deployment.last_failure.as_deref();
        Health::Down(cause.unwrap_or("some slots have no node").to_owned())
    }

    /// Whether an operation on this shard would be sent.
    pub fn is_usable(&self, shard: usize) -> bool {
        let routes = self.routes.load();
        let connection = routes.connection(shard);
        self.may_count() && connection.is_some_and(|connection| connection.fault().is_none())
    }

    fn may_count(&self) -> bool {
        self.deployment.lock().agreement.allows_counting()
    }

    /// The socket to the node that holds the records of [`META`].
    pub fn meta_socket(&self) -> Option<MultiplexedConnection> {
        self.routes.load().connection(META)?.socket()
    }

    /// Sends an operation whose keys are all on one node, and waits until the deadline.
    pub async fn ask(
        &self,
        operation: &Arc<Operation>,
        deadline: Instant,
    ) -> Result<Outcome, NoOutcome> {
        let sent = match self.routes.load().connection(operation.shard()) {
            Some(connection) if self.may_count() => connection.send(operation.clone(), deadline),
            _ => Err(StoreError::Down),
        };
        let mut waiting = Waiting {
            shared: &self.shared,
            operation,
            answer: None,
        };
        let answer = waiting.answer.insert(sent.map_err(NoOutcome::Failed)?);
        let answered = timeout_at(deadline.into(), answer).await;
        match (answered, waiting.answer.take()) {
            (Ok(Ok(result)), _) => result.map_err(NoOutcome::Failed),
            (Err(_elapsed), Some(answer)) => Err(NoOutcome::TimedOut(answer)),
            _ => Err(NoOutcome::Failed(StoreError::Lost)),
        }
    }
}

/// Returns the slots of a caller who leaves after Redis has answered, but before reading that
/// answer. If it leaves any earlier, the connection notices and returns them.
struct Waiting<'w> {
    shared: &'w Shared,
    operation: &'w Operation,
    /// None once the caller has dealt with it.
    answer: Option<Answer>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let Some(answer) = &mut self.answer else {
            return;
        };
        answer.close();
        if let Ok(Ok(outcome)) = answer.try_recv()
            && let Some(correction) = self.operation.undo(&outcome, Undo::Slots)
        {
            self.shared.fallback().backlog.retry(correction);
        }
    }
}
