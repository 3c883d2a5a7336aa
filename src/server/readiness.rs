//! Keeps the probes' answers and the gauges in step with the store. It never waits for the store.

use std::time::Duration;

use tokio::sync::watch;
use tonic_health::server::HealthReporter;

use super::connection::Phase;
use crate::api::http::Readiness;
use crate::api::{Live, grpc};
use crate::compat::Probes;
use crate::limiter::Limiter;
use crate::store::Health;

const PERIOD: Duration = Duration::from_millis(100);

pub struct ReadinessMonitor {
    /// Each worker has its own connections to the store, and any of them can fail.
    pub workers: Vec<Live>,
    /// Where the HTTP probes get their answers.
    pub readiness: watch::Sender<Readiness>,
    pub grpc_health: HealthReporter,
    pub phase: watch::Receiver<Phase>,
    pub probes: Probes,
}

impl ReadinessMonitor {
    pub async fn run(mut self) {
        loop {
            // A replica that starts to stop must turn unready at once.
            let _ = tokio::time::timeout(PERIOD, self.phase.changed()).await;
            self.update().await;
        }
    }

    pub async fn update(&self) {
        let Some(limiter) = self.workers.first().map(Live::limiter) else {
            return;
        };
        let health = self.store_health();
        let replica = limiter.replica();
        replica
            .metrics
            .observe(&health, limiter.store(), replica.held_calls());
        replica.metrics.tidy();

        let readiness = self.readiness(&limiter, &health);
        let is_ready = readiness.ready;
        let was_ready = self.readiness.send_replace(readiness).ready;
        // Each report wakes gRPC's watchers, so a replica that stays ready makes none.
        if !(is_ready && was_ready) {
            grpc::set_health(&self.grpc_health, is_ready).await;
        }
    }

    /// The first fault that any worker sees.
    fn store_health(&self) -> Health {
        let mut healths = self
            .workers
            .iter()
            .map(|live| live.limiter().store().health());
        healths
            .find(|health| *health != Health::Up)
            .unwrap_or(Health::Up)
    }

    fn readiness(&self, limiter: &Limiter, health: &Health) -> Readiness {
        let unready_cause = self.unready_cause(limiter, health);
        let ready = unready_cause.is_none();
        let mut state = unready_cause.unwrap_or_else(|| match health.fault() {
            Some(cause) => format!("ready, but without Redis: {cause}"),
            None => "ready".into(),
        });
        if let Some(cause) = limiter.replica().reload_failure() {
            state += &format!("\non an old policy: {cause}");
        }
        Readiness {
            ready,
            healthy: ready || !self.probes.strict_healthcheck,
            state,
        }
    }

    fn unready_cause(&self, limiter: &Limiter, health: &Health) -> Option<String> {
        if *self.phase.borrow() > Phase::Serving {
            return Some("stopping".into());
        }
        if let Some(objection) = self.probes.objection(limiter.policy(), health) {
            return Some(objection);
        }
        match health {
            // Without Redis the replica stays ready, because it is then that `on_failure` answers.
            Health::Up | Health::Down(_) => None,
            Health::WrongSecret => health.fault().map(String::from),
        }
    }
}
