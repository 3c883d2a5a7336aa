//! The answer to a call, before an interface spells it.

use smallvec::SmallVec;

use super::request::Invalid;
use crate::policy::{Allowance, Domain, Limit, Plan, Route};
use crate::store::{Key, Meter};
use crate::time::{Micros, whole_seconds};

#[derive(Debug, Default)]
pub struct Decision<'p> {
    /// None if the policy has no such domain.
    pub domain: Option<&'p Domain>,
    pub route: Option<&'p Route>,
    pub plan: Option<&'p Plan>,
    /// The plan that the key or the gateway named, which usage reports cannot know otherwise.
    pub(super) named_plan: Option<&'p Plan>,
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
    /// The store's time.
    pub now: Micros,
    /// Set if a quota was counted for a tenant.
    pub tenant: Option<Vec<u8>>,
    pub(super) statuses: Vec<LimitStatus<'p>>,
    /// The limits that apply to the call but have no status, because they are unlimited for this caller.
    pub(super) unlimited: SmallVec<[&'p Limit; 4]>,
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
        self.refusal
            .as_ref()
            .map_or("allowed", |refusal| refusal.cause.name())
    }

    /// Takes in the decision of the observed limits, so that one ticket finishes both.
    pub fn absorb(&mut self, trial: Self) {
        match trial.refusal {
            Some(refusal) => self.would_refuse = Some(refusal.into()),
            None => self.statuses.extend(trial.statuses),
        }
    }

    /// The limits that the caller may know about.
    pub fn limits(&self) -> impl Iterator<Item = &LimitStatus<'p>> + Clone {
        self.statuses
            .iter()
            .filter(|each| each.limit.is_public() && !each.allowance.is_unlimited())
    }

    /// Every limit that is known to apply to the call, whether it counts, refuses or is unlimited.
    pub fn applied_limits(&self) -> impl Iterator<Item = &'p Limit> {
        let counted = self.statuses.iter().map(|status| status.limit);
        let refusing = self.refusal.as_ref().and_then(|refusal| refusal.limit);
        let unlimited = self.unlimited.iter().copied();
        counted.chain(refusing).chain(unlimited)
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
    /// None of the domain's limits on callers applied.
    CapacityOnly,
    Matched,
}

/// Where the caller stands with one limit.
#[derive(Clone, Debug)]
pub struct LimitStatus<'p> {
    pub limit: &'p Limit,
    pub allowance: Allowance,
    /// The descriptors whose keys the limit reads, one bit each.
    pub descriptors: u64,
    pub key: Key,
    pub meter: Meter,
    /// What this call adds to the count if it passes.
    pub amount: u64,
    /// The allowance's size, or more if it was earned.
    pub size: u64,
    pub used: u64,
    pub remaining: u64,
    /// Until more room appears or, if the limit refused, enough.
    pub reset: Micros,
    pub refused: bool,
    /// It was counted by this replica alone, because the store failed.
    pub local: bool,
    /// The place of its charge in the group, and of its block.
    pub(super) charge: usize,
    pub(super) block: Option<usize>,
    /// Whether finishes correct its amounts.
    pub(super) is_settled: bool,
    /// Whether this call's finish has work to do on it, and any slots held for a fair share.
    pub(super) open: bool,
    pub(super) own_slots: Option<Key>,
}

impl<'p> LimitStatus<'p> {
    pub(super) fn new(
        limit: &'p Limit,
        allowance: Allowance,
        key: Key,
        meter: Meter,
        amount: u64,
    ) -> Self {
        Self {
            limit,
            allowance,
            descriptors: 0,
            key,
            meter,
            amount,
            size: allowance.size(),
            used: 0,
            remaining: 0,
            reset: 0,
            refused: false,
            local: false,
            charge: 0,
            block: None,
            is_settled: false,
            open: false,
            own_slots: None,
        }
    }

    /// How many the limit's period allows.
    pub fn count(&self) -> u64 {
        if self.limit.earn.is_some() {
            self.size
        } else {
            self.allowance.count
        }
    }

    /// Whether a soft threshold, or the quota itself, has been reached and calls still pass.
    pub fn warns(&self) -> bool {
        let first = self.limit.soft.first().map(|share| share.of(self.size));
        let overdrawn = self.allowance.overage() > 0 && self.used >= self.size;
        !self.refused && (overdrawn || first.is_some_and(|first| self.used >= first))
    }

    /// The one to report where there is room for only one.
    pub fn tightest<'s>(statuses: impl Iterator<Item = &'s Self>) -> Option<&'s Self> {
        statuses.min_by_key(|each| {
            (
                !each.refused,
                if each.refused { 0 } else { each.remaining },
                u64::MAX - each.reset,
            )
        })
    }
}

#[derive(Clone, Debug)]
pub struct Refusal<'p> {
    pub cause: Cause,
    pub limit: Option<&'p Limit>,
    /// Enough if nobody else spends. None if waiting cannot help.
    pub retry_after: Option<Micros>,
    /// What the cause and the limit's name leave unsaid.
    pub detail: Option<String>,
}

impl<'p> Refusal<'p> {
    pub fn retry_after_seconds(&self) -> Option<u64> {
        self.retry_after.map(|wait| whole_seconds(wait).max(1))
    }

    pub(super) fn for_good(cause: Cause, limit: Option<&'p Limit>, detail: Option<String>) -> Self {
        Self {
            cause,
            limit,
            retry_after: None,
            detail,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    Rate,
    Concurrency,
    Quota,
    /// The service lacks capacity; the caller did nothing wrong.
    Shed,
    /// The caller is denied, revoked, or kept out by `block_for`.
    Blocked,
    /// The cost can never fit.
    TooLarge,
    Invalid,
    /// The store failed on a route that fails closed.
    StoreFailure,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rate => "rate",
            Self::Concurrency => "concurrency",
            Self::Quota => "quota",
            Self::Shed => "shed",
            Self::Blocked => "blocked",
            Self::TooLarge => "too_large",
            Self::Invalid => "invalid",
            Self::StoreFailure => "store_failure",
        }
    }

    /// Whether the fault is the service's, which HTTP says with 503 instead of 429.
    pub fn is_unavailable(self) -> bool {
        matches!(self, Self::Shed | Self::StoreFailure)
    }
}
