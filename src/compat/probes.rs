//! envoyproxy/ratelimit's stricter ideas of health. weir's own default is to have none of them.

#[derive(Clone, Copy, Default)]
pub struct Probes {
    /// `/healthcheck` fails while the replica is unready.
    pub strict_healthcheck: bool,
    /// The replica is unready while it has no domain.
    pub need_policy: bool,
    /// The replica is unready while Redis is down.
    pub need_redis: bool,
}
