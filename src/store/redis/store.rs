//! Redis as a [`Store`].

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::{BoxFuture, join_all};

use super::backend::RedisBackend;
use super::cross_shard::{apply_in_parts, retry_in_parts, spans_shards};
use super::directory::RedisDirectory;
use super::nodes::Nodes;
use super::reconcile::apply_on_one_node;
use super::shared::Shared;
use super::topology::Topology;
use crate::store::activity::ActivityStore;
use crate::store::consumers::ConsumerStore;
use crate::store::error::StoreError;
use crate::store::format::PAGE;
use crate::store::interface::{Health, Store, View};
use crate::store::key::SHARDS;
use crate::store::local::refusal_cache::{Lookup, RefusalCache};
use crate::store::operation::Operation;
use crate::store::outcome::Outcome;
use crate::store::settings::SettingsStore;

/// A connection to each node. The tasks that drive them run on the runtime that started the store,
/// and end when it is dropped.
pub struct RedisStore {
    nodes: Arc<Nodes>,
    refusal_cache: RefusalCache,
    directory: RedisDirectory,
}

impl RedisStore {
    /// Returns after the first attempt to connect, and keeps trying if that failed.
    pub async fn start(backend: RedisBackend) -> Self {
        let refunds = backend.replica.refunds.clone();
        let refusal_cache = RefusalCache::new(refunds, backend.time.imposed().cloned());
        let mut topology = Topology::new(&backend.config);
        let nodes = Arc::new(Nodes::new(Shared::new(backend)));
        topology.refresh(&nodes).await;
        tokio::spawn(topology.run(Arc::downgrade(&nodes)));
        Self {
            directory: RedisDirectory::new(nodes.clone()),
            nodes,
            refusal_cache,
        }
    }

    async fn apply_until(
        &self,
        operation: Arc<Operation>,
        deadline: Instant,
    ) -> Result<Outcome, StoreError> {
        let turn = match self.refusal_cache.look_up(&operation, deadline).await {
            Lookup::Refused(outcome) => return Ok(outcome),
            Lookup::Ask(turn) => turn,
        };
        let result = if spans_shards(&self.nodes, &operation) {
            // Boxed, so that the common path does not carry this larger future.
            Box::pin(apply_in_parts(&self.nodes, &operation, deadline)).await
        } else {
            apply_on_one_node(&self.nodes, &operation, deadline).await
        };
        let outcome = result.as_ref().ok();
        self.refusal_cache.note(turn, &operation, outcome);
        result
    }

    /// Sends each usable shard what it has missed. What fails goes back into the backlog.
    async fn deliver_backlog(&self) {
        let view = self.nodes.view();
        let backlog = &self.nodes.shared.fallback().backlog;
        let mut missed = Vec::new();
        for shard in (0..SHARDS).filter(|shard| self.nodes.is_usable(*shard)) {
            let operations = backlog.take(shard, view.secret, view.now);
            missed.extend(operations.into_iter().map(Arc::new));
        }
        for page in missed.chunks(PAGE) {
            let send = |operation: &Arc<Operation>| self.apply(operation.clone(), None);
            join_all(page.iter().map(send)).await;
        }
    }
}

impl Store for RedisStore {
    fn view(&self) -> View {
        self.nodes.view()
    }

    fn health(&self) -> Health {
        self.nodes.health()
    }

    fn may_evict(&self) -> bool {
        let routes = self.nodes.routes.load();
        routes.all().any(|connection| connection.may_evict())
    }

    fn apply(
        &self,
        operation: Arc<Operation>,
        deadline: Option<Instant>,
    ) -> BoxFuture<'_, Result<Outcome, StoreError>> {
        let timeout = Instant::now() + self.nodes.shared.config().timeout;
        let deadline = deadline.map_or(timeout, |deadline| deadline.min(timeout));
        Box::pin(self.apply_until(operation, deadline))
    }

    fn correct_later(&self, correction: Operation) {
        retry_in_parts(&self.nodes, &correction);
    }

    fn settle_in_fallback(
        &self,
        settlement: &Operation,
        replicas: u64,
    ) -> Result<Outcome, StoreError> {
        let clock = || self.nodes.view().now.unix();
        let fallback = self.nodes.shared.fallback();
        fallback.correct(settlement, replicas, clock)
    }

    fn flush(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        Box::pin(async {
            self.deliver_backlog().await;
            Ok(())
        })
    }

    fn settings(&self) -> &dyn SettingsStore {
        &self.directory
    }

    fn consumers(&self) -> &dyn ConsumerStore {
        &self.directory
    }

    fn activity(&self) -> Option<&dyn ActivityStore> {
        Some(&self.directory)
    }
}
