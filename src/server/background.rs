//! What a replica does in the background.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tonic_health::server::HealthReporter;

use super::connection::Phase;
use crate::api::http::Readiness;
use crate::api::{Live, grpc};
use crate::compat::{Probes, Statsd};
use crate::limiter::TENDING_PERIOD;
use crate::store::Health;
use crate::telemetry::Announcer;

const UPKEEP_PERIOD: Duration = Duration::from_millis(100);

/// Keeps readiness and gauges in step with the store. It never waits for the store.
pub struct Upkeep {
    pub limiters: Vec<Live>,
    pub announce: watch::Sender<Readiness>,
    pub health: HealthReporter,
    pub phase: watch::Receiver<Phase>,
    pub probes: Probes,
}

impl Upkeep {
    pub async fn run(mut self) {
        loop {
            let _ = tokio::time::timeout(UPKEEP_PERIOD, self.phase.changed()).await;
            self.run_once().await;
        }
    }

    pub async fn run_once(&self) {
        let Some(first) = self.limiters.first().map(|live| live.limiter()) else {
            return;
        };
        let mut healths = self
            .limiters
            .iter()
            .map(|live| live.limiter().store().health());
        let health = healths
            .find(|health| *health != Health::Up)
            .unwrap_or(Health::Up);
        let replica = first.replica();
        replica
            .metrics
            .observe(&health, first.store(), replica.held_calls());
        replica.metrics.tidy();

        // Without Redis the replica stays ready: it is then that `on_failure` has to answer.
        let (ready, state) = match health {
            _ if *self.phase.borrow() > Phase::Serving => (false, "stopping".to_owned()),
            _ if self.probes.need_policy && first.policy().is_empty() => {
                (false, "no domain is loaded".into())
            }
            Health::Down(cause) if self.probes.need_redis => {
                (false, format!("without Redis: {cause}"))
            }
            Health::Up => (true, "ready".into()),
            Health::Down(cause) => (true, format!("ready, but without Redis: {cause}")),
            Health::WrongSecret => (false, health.fault().unwrap_or_default().into()),
        };
        let stale = replica
            .reload_failure()
            .map(|cause| format!("\non an old policy: {cause}"));
        let state: String = state + stale.as_deref().unwrap_or_default();
        if self
            .announce
            .send_replace(Readiness {
                ready,
                healthy: ready || !self.probes.strict_healthcheck,
                state,
            })
            .ready
            != ready
            || !ready
        {
            grpc::set_health(&self.health, ready).await;
        }
    }
}

/// Fetches settings from the store, and takes notices to it.
pub struct Steward {
    pub control: Live,
    pub announcer: Announcer,
    pub statsd: Option<Mutex<Statsd>>,
}

impl Steward {
    pub async fn run(self: Arc<Self>) {
        loop {
            tokio::time::sleep(TENDING_PERIOD).await;
            self.run_once().await;
        }
    }

    pub async fn run_once(&self) {
        self.control
            .limiter()
            .tend()
            .await
            .iter()
            .for_each(|event| self.announcer.announce(event));
    }

    pub async fn keep_sending_stats(self: Arc<Self>) {
        let Some(statsd) = &self.statsd else { return };
        let period = statsd.lock().await.period;
        loop {
            tokio::time::sleep(period).await;
            self.send_stats().await;
        }
    }

    async fn send_stats(&self) {
        if let Some(statsd) = &self.statsd {
            statsd
                .lock()
                .await
                .flush(self.control.deciders().descriptors.stats())
                .await;
        }
    }

    pub async fn finish(&self) {
        self.run_once().await;
        let _ = self.control.limiter().store().save().await;
        self.send_stats().await;
        self.announcer.settle().await;
    }
}
