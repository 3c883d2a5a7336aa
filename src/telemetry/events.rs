//! Announces events in the log, and delivers them to the operator's webhook.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::metrics::Metrics;

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);
/// The wait before each attempt to deliver an event.
const SECONDS_BEFORE_ATTEMPTS: [u64; 5] = [0, 1, 4, 15, 60];
/// With this many events waiting, further ones are given up at once.
const MAX_PENDING: u32 = 10_000;
const MAX_SENDING: usize = 8;

pub struct Announcer {
    metrics: Arc<Metrics>,
    webhook: Option<Arc<Webhook>>,
}

impl Announcer {
    pub fn new(metrics: Arc<Metrics>, webhook: Option<Url>) -> io::Result<Self> {
        let webhook = webhook.map(Webhook::new).transpose()?;
        Ok(Self {
            metrics,
            webhook: webhook.map(Arc::new),
        })
    }

    /// Logs the event at once, and delivers it in the background.
    pub fn announce(&self, event: &impl Serialize) {
        let Ok(mut event) = serde_json::to_value(event) else {
            return;
        };
        // A retry may repeat a delivery, and the id lets the receiver tell.
        event["id"] = format!("{:016x}", getrandom::u64().unwrap_or_default()).into();
        tracing::info!(%event, "event");
        self.metrics.event("announced");

        let Some(webhook) = self.webhook.clone() else {
            return;
        };
        let Ok(pending) = webhook.pending.clone().try_acquire_owned() else {
            self.metrics.event("undelivered");
            return;
        };
        let metrics = self.metrics.clone();
        tokio::spawn(async move {
            if webhook.deliver(&event).await {
                metrics.event("delivered");
            } else {
                metrics.event("undelivered");
            }
            drop(pending);
        });
    }

    /// Waits a moment for the deliveries that are under way, before the process ends.
    pub async fn settle(&self) {
        if let Some(webhook) = &self.webhook {
            let none_pending = webhook.pending.acquire_many(MAX_PENDING);
            // Whatever is still pending after the timeout is lost.
            let _ = tokio::time::timeout(ATTEMPT_TIMEOUT, none_pending).await;
        }
    }
}

struct Webhook {
    client: reqwest::Client,
    url: Url,
    /// An event holds a permit until it is delivered or given up.
    pending: Arc<Semaphore>,
    /// An attempt holds a permit while it is on the wire.
    sending: Semaphore,
}

impl Webhook {
    fn new(url: Url) -> io::Result<Self> {
        let client = reqwest::Client::builder().timeout(ATTEMPT_TIMEOUT).build();
        Ok(Self {
            client: client.map_err(io::Error::other)?,
            url,
            pending: Arc::new(Semaphore::new(MAX_PENDING as usize)),
            sending: Semaphore::new(MAX_SENDING),
        })
    }

    /// Returns whether any attempt succeeded.
    async fn deliver(&self, event: &Value) -> bool {
        for seconds in SECONDS_BEFORE_ATTEMPTS {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            let Err(error) = self.attempt(event).await else {
                return true;
            };
            // The URL is left out of the log, because it is often the webhook's only secret.
            tracing::warn!(error = %error.without_url(), "the webhook did not take an event");
        }
        false
    }

    async fn attempt(&self, event: &Value) -> reqwest::Result<()> {
        let _sending = self.sending.acquire().await;
        let response = self
            .client
            .post(self.url.clone())
            .json(event)
            .send()
            .await?;
        response.error_for_status()?;
        Ok(())
    }
}
