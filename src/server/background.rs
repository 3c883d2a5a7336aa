//! The work that a replica does between calls. It fetches settings from the store, takes notices to
//! it, announces the events that follow, and sends statistics to StatsD.

use std::sync::Arc;

use tokio::sync::Mutex;

use crate::api::Live;
use crate::compat::Statsd;
use crate::limiter::SYNC_PERIOD;
use crate::telemetry::Announcer;

pub struct Background {
    pub control: Live,
    pub announcer: Announcer,
    pub statsd: Option<Mutex<Statsd>>,
    /// Held during a round of syncing. A round takes notices and debts out of their queues, so the
    /// last round must wait for any other, or the process would end with those undelivered.
    pub round: Mutex<()>,
}

impl Background {
    pub async fn keep_syncing(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SYNC_PERIOD).await;
            self.sync().await;
        }
    }

    pub async fn sync(&self) {
        let _round = self.round.lock().await;
        let events = self.control.limiter().sync().await;
        for event in &events {
            self.announcer.announce(event);
        }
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
        let Some(statsd) = &self.statsd else { return };
        let stats = self.control.deciders().descriptors.stats().clone();
        statsd.lock().await.flush(&stats).await;
    }

    /// Does each job a last time, before the replica ends.
    pub async fn finish(&self) {
        self.sync().await;
        let _ = self.control.limiter().store().flush().await;
        self.send_stats().await;
        self.announcer.settle().await;
    }
}
