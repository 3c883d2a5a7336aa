//! Tells Redis that this replica is alive, and learns the secret, the time and how many replicas
//! there are. The fallback divides each limit by that number.

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::clock::NodeClock;
use super::nodes::{Agreement, Nodes};
use super::script::Script;
use crate::secret::SecretOffer;
use crate::time::UnixTime;

static HEARTBEAT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("heartbeat.lua")));

/// A replica that has been silent for this long no longer counts.
const REPLICA_LIFETIME_MS: u64 = 5_000;
/// After an outage the other replicas need a moment to come back, so a count holds this long.
const COUNT_HOLDS: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Heartbeat {
    /// The numbers of replicas that Redis has given lately, and when. The highest is used.
    recent_counts: VecDeque<(Instant, u64)>,
}

impl Heartbeat {
    /// Makes the last count hold as if it had just been given. This is for the time of an outage.
    pub fn prolong_last_count(&mut self) {
        if let Some((given_at, _)) = self.recent_counts.back_mut() {
            *given_at = Instant::now();
        }
    }

    pub async fn beat(&mut self, nodes: &Nodes) {
        let Some(mut socket) = nodes.meta_socket() else {
            return;
        };
        let replica = &nodes.shared.backend.replica;
        // A replica offers the secret that it has adopted, in case Redis has lost it.
        let offer = match replica.secret_offer {
            SecretOffer::Given(secret) => SecretOffer::Given(secret),
            SecretOffer::Made(_) => SecretOffer::Made(nodes.deployment.lock().secret),
        };
        let keys = ["secret", "replicas"].map(|name| nodes.shared.names.meta(name));
        let asked = Instant::now();
        let sent = HEARTBEAT.run(&mut socket, |command| {
            command
                .arg(keys.len())
                .arg(&keys)
                .arg(offer.to_stored())
                .arg(replica.id)
                .arg(REPLICA_LIFETIME_MS)
        });
        let (now, stored_secret, replicas): (u64, String, u64) = match sent.await {
            Ok(answer) => answer,
            Err(error) => {
                nodes.deployment.lock().last_failure = Some(error.to_string());
                return;
            }
        };

        self.recent_counts
            .retain(|(given_at, _)| given_at.elapsed() < COUNT_HOLDS);
        self.recent_counts.push_back((asked, replicas));
        let counts = self.recent_counts.iter().map(|(_, count)| *count);

        let mut deployment = nodes.deployment.lock();
        deployment.replicas = counts.max().unwrap_or(1);
        let told = UnixTime::from_micros(now);
        deployment.clock = NodeClock { told, asked };
        match offer.agree(&stored_secret) {
            Some(secret) => {
                deployment.secret = secret;
                deployment.agreement = Agreement::Reached;
            }
            None => deployment.agreement = Agreement::Refused,
        }
    }
}
