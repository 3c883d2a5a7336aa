//! The answer to a call, before an interface spells it.

use smallvec::SmallVec;

use super::refusal::Refusal;
use super::request::Invalid;
use super::status::LimitStatus;
use crate::policy::{Domain, Limit, Plan, Route};
use crate::time::{Micros, UnixTime};

#[derive(Debug, Default)]
pub struct Decision<'p> {
    /// None if the policy has no such domain.
    pub domain: Option<&'p Domain>,
    pub route: Option<&'p Route>,
    pub plan: Option<&'p Plan>,
    /// The plan that the key or the gateway named, which usage reports cannot know otherwise.
    pub(super) named_plan: Option<&'p Plan>,
    /// None if the call passes.
    pub refusal: Option<Refusal<'p>>,
    /// What observed limits would have made of a call that passes.
    pub would_refuse: Option<Box<Refusal<'p>>>,
    pub coverage: Coverage,
    /// Whether the store failed, so that the route's `on_failure` decided.
    pub degraded: bool,
    /// A `concurrent` limit that was left out, because the call will not be finished.
    pub skipped: Option<&'p Limit>,
    /// How long the call must wait for its turn.
    pub delay: Micros,
    /// To be handed in when the call ends.
    pub ticket: Option<String>,
    /// The instant from which the waits and resets count.
    pub now: UnixTime,
    /// Kept only if a quota was counted or an amount will be settled, since those need it later.
    pub(super) tenant: Option<Vec<u8>>,
    /// The call has a tenant whose name cannot be kept: it is too long, or stands for an API key.
    pub(super) has_unnamed_tenant: bool,
    pub(super) statuses: Vec<LimitStatus<'p>>,
    /// Every limit that applies, whether it counts, refuses or is unlimited for this caller.
    pub(super) applied: SmallVec<[&'p Limit; 8]>,
}

impl<'p> Decision<'p> {
    /// The refusal of a call that cannot be read.
    pub fn invalid(cause: Invalid) -> Self {
        Self {
            refusal: Some(cause.into()),
            coverage: Coverage::Matched,
            ..Self::default()
        }
    }

    pub fn is_allowed(&self) -> bool {
        self.refusal.is_none()
    }

    /// `allowed`, or the cause of the refusal.
    pub fn result(&self) -> &'static str {
        match &self.refusal {
            Some(refusal) => refusal.cause.name(),
            None => "allowed",
        }
    }

    /// Takes in the decision of the observed limits, so that one ticket finishes both.
    pub fn add_observed(&mut self, observed: Self) {
        self.tenant = self.tenant.take().or(observed.tenant);
        self.has_unnamed_tenant |= observed.has_unnamed_tenant;
        match observed.refusal {
            Some(refusal) => self.would_refuse = Some(refusal.into()),
            None => self.statuses.extend(observed.statuses),
        }
    }

    /// The limits that the caller may know about.
    pub fn limits(&self) -> impl Iterator<Item = &LimitStatus<'p>> + Clone {
        let is_shown =
            |status: &&LimitStatus| status.limit.is_public() && !status.allowance.is_unlimited();
        self.statuses.iter().filter(is_shown)
    }

    /// Every limit that is known to apply to the call, whether it counts, refuses or is unlimited.
    pub fn applied_limits(&self) -> impl Iterator<Item = &'p Limit> {
        self.applied.iter().copied()
    }

    /// Every limit that was counted, capacity and unlimited quotas too.
    pub fn statuses(&self) -> &[LimitStatus<'p>] {
        &self.statuses
    }
}

/// How much of the policy spoke about a call. A misspelt name shows as too little.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Coverage {
    #[default]
    UnknownDomain,
    NoLimit,
    /// The domain has limits on callers, and none of them applied.
    CapacityOnly,
    Matched,
}
