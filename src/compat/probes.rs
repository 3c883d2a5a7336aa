//! envoyproxy/ratelimit's stricter ideas of health. weir's own default is to have none of them.

use crate::policy::Policy;
use crate::store::Health;

#[derive(Clone, Copy, Default)]
pub struct Probes {
    /// `/healthcheck` fails while the replica is unready.
    pub strict_healthcheck: bool,
    /// The replica is unready while it has no domain.
    pub need_policy: bool,
    /// The replica is unready while Redis is down.
    pub need_redis: bool,
}

impl Probes {
    /// Why these probes hold a replica unready that would otherwise be ready.
    pub(crate) fn objection(self, policy: &Policy, health: &Health) -> Option<String> {
        if self.need_policy && policy.is_empty() {
            return Some("no domain is loaded".into());
        }
        match health {
            Health::Down(cause) if self.need_redis => Some(format!("without Redis: {cause}")),
            _ => None,
        }
    }
}
