//! Announces events in the log and to a webhook.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use serde::Serialize;
use tokio::sync::Semaphore;

use crate::limiter::Replica;

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);
/// Before each attempt.
const PAUSES: [u64; 5] = [0, 1, 4, 15, 60];
const MAX_PENDING: u32 = 10_000;
const MAX_SENDING: usize = 8;

pub struct Announcer {
    replica: Arc<Replica>,
    webhook: Option<Arc<Webhook>>,
}

struct Webhook {
    client: reqwest::Client,
    url: Url,
    pending: Arc<Semaphore>,
    sending: Semaphore,
}

impl Announcer {
    pub fn new(replica: Arc<Replica>, webhook: Option<Url>) -> io::Result<Self> {
        let webhook = webhook.map(|url| {
            let client = reqwest::Client::builder()
                .timeout(ATTEMPT_TIMEOUT)
                .build()
                .map_err(io::Error::other)?;
            let (pending, sending) = (
                Semaphore::new(MAX_PENDING as usize),
                Semaphore::new(MAX_SENDING),
            );
            io::Result::Ok(Arc::new(Webhook {
                client,
                url,
                pending: Arc::new(pending),
                sending,
            }))
        });
        Ok(Self {
            replica,
            webhook: webhook.transpose()?,
        })
    }

    pub fn announce(&self, event: &impl Serialize) {
        let Ok(mut event) = serde_json::to_value(event) else {
            return;
        };
        // A retry may repeat a delivery, and the id lets the receiver tell.
        event["id"] = format!("{:016x}", getrandom::u64().unwrap_or_default()).into();
        tracing::info!(%event, "event");
        self.replica.metrics.event("announced");

        let Some(webhook) = self.webhook.clone() else {
            return;
        };
        let (place, replica) = (
            webhook.pending.clone().try_acquire_owned(),
            self.replica.clone(),
        );
        tokio::spawn(async move {
            let delivered = place.is_ok() && webhook.deliver(&event).await;
            replica.metrics.event(if delivered {
                "delivered"
            } else {
                "undelivered"
            });
            drop(place);
        });
    }

    /// Gives deliveries that are under way a moment to end.
    pub async fn settle(&self) {
        if let Some(webhook) = &self.webhook {
            let _ =
                tokio::time::timeout(ATTEMPT_TIMEOUT, webhook.pending.acquire_many(MAX_PENDING))
                    .await;
        }
    }
}

impl Webhook {
    async fn deliver(&self, event: &serde_json::Value) -> bool {
        for pause in PAUSES {
            tokio::time::sleep(Duration::from_secs(pause)).await;
            let _turn = self.sending.acquire().await;
            match self
                .client
                .post(self.url.clone())
                .json(event)
                .send()
                .await
                .and_then(|answer| answer.error_for_status())
            {
                Ok(_) => return true,
                // The URL is often the webhook's only secret.
                Err(error) => {
                    tracing::warn!(error = %error.without_url(), "the webhook did not take an event")
                }
            }
        }
        false
    }
}
