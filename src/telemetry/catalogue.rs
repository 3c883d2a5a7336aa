//! The name and the help text of each of weir's metrics. docs/running.md lists them for users.

use super::metric_set::Metric;

pub(super) const DECISIONS: Metric = Metric {
    name: "weir_decisions_total",
    help: "Decisions, by what refused the call if anything did.",
};
pub(super) const WOULD_REFUSE: Metric = Metric {
    name: "weir_would_refuse_total",
    help: "Calls that passed, and that an observed limit would have refused.",
};
pub(super) const UNMATCHED_CALLS: Metric = Metric {
    name: "weir_unmatched_calls_total",
    help: "Calls that passed because no rule matched them.",
};
pub(super) const UNKNOWN_DOMAIN_CALLS: Metric = Metric {
    name: "weir_unknown_domain_calls_total",
    help: "Calls to a domain that the running policy lacks, by the name that they sent.",
};
pub(super) const LIMIT_APPLIED: Metric = Metric {
    name: "weir_limit_applied",
    help: "1 if the limit has applied to a call since the policy was loaded.",
};
pub(super) const FINISHES: Metric = Metric {
    name: "weir_finishes_total",
    help: "Finishes and renewals, by result.",
};
pub(super) const IGNORED_REPORTS: Metric = Metric {
    name: "weir_ignored_reports_total",
    help: "Finishes with an amount or an outcome that could not be read, so that its estimate stayed.",
};
pub(super) const REPEATED_REFUSALS: Metric = Metric {
    name: "weir_repeated_refusals_total",
    help: "Refusals of a flood, observed ones too, that were repeated without asking Redis.",
};
pub(super) const SLOTS_SKIPPED: Metric = Metric {
    name: "weir_slots_skipped_total",
    help: "Calls that a concurrent limit did not count, because their gateway cannot finish them.",
};
pub(super) const HELD_CALLS: Metric = Metric {
    name: "weir_held_calls",
    help: "Gateway calls that are waiting for their turn.",
};
pub(super) const TOP_CONSUMER_SHARE: Metric = Metric {
    name: "weir_top_consumer_share",
    help: "The busiest caller's share of the last minute's calls.",
};
pub(super) const DECISION_DURATION: Metric = Metric {
    name: "weir_decision_duration_seconds",
    help: "Time to decide a call, without any delay for shaping.",
};
pub(super) const STORE_DURATION: Metric = Metric {
    name: "weir_store_duration_seconds",
    help: "Time that a call waited for the store.",
};
pub(super) const STORE_ERRORS: Metric = Metric {
    name: "weir_store_errors_total",
    help: "Calls that the store failed.",
};
pub(super) const STORE_MAY_EVICT: Metric = Metric {
    name: "weir_store_may_evict",
    help: "1 if Redis is set to drop counts when it is full.",
};
pub(super) const FALLBACK_MODE: Metric = Metric {
    name: "weir_fallback_mode",
    help: "1 while the store is unusable and each route's on_failure applies.",
};
pub(super) const REPLICAS: Metric = Metric {
    name: "weir_replicas",
    help: "Replicas that shared the store when it last answered.",
};
pub(super) const POLICY_RELOADS: Metric = Metric {
    name: "weir_policy_reloads_total",
    help: "Attempts to load a changed policy, by result.",
};
pub(super) const POLICY_RELOAD_FAILED: Metric = Metric {
    name: "weir_policy_reload_failed",
    help: "1 while the running policy is not the latest.",
};
pub(super) const EVENTS: Metric = Metric {
    name: "weir_events_total",
    help: "Events, and what became of them.",
};
pub(super) const CONNECTIONS_REFUSED: Metric = Metric {
    name: "weir_connections_refused_total",
    help: "Connections that were closed because a port had too many.",
};
