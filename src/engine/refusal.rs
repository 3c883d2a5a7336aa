//! Why a call does not pass.

use std::cmp::Reverse;

use super::request::Invalid;
use crate::policy::Limit;
use crate::time::{Micros, SECOND, whole_seconds};

#[derive(Clone, Debug)]
pub struct Refusal<'p> {
    pub cause: Cause,
    pub limit: Option<&'p Limit>,
    /// How long to wait before trying again. None if waiting cannot help.
    pub retry_after: Option<Micros>,
    /// What the cause and the limit's name leave unsaid.
    pub detail: Option<String>,
}

impl<'p> Refusal<'p> {
    pub fn retry_after_seconds(&self) -> Option<u64> {
        self.retry_after.map(|wait| whole_seconds(wait).max(1))
    }

    /// A refusal that no wait would change.
    pub(super) fn permanent(
        cause: Cause,
        limit: Option<&'p Limit>,
        detail: Option<String>,
    ) -> Self {
        Self {
            cause,
            limit,
            retry_after: None,
            detail,
        }
    }

    pub(super) fn store_failure() -> Self {
        Self {
            cause: Cause::StoreFailure,
            limit: None,
            retry_after: Some(SECOND),
            detail: None,
        }
    }

    /// One refusal for all limits that refuse. It names the caller's own limit before the
    /// service's, then the one with the longest wait, then the first. Its wait covers them all.
    pub(super) fn merge_all(refusals: Vec<Self>) -> Option<Self> {
        let longest_wait = refusals.iter().try_fold(0, |longest, refusal| {
            refusal.retry_after.map(|wait| wait.max(longest))
        });
        let named = refusals.into_iter().min_by_key(|refusal| {
            let wait = refusal.retry_after.unwrap_or(Micros::MAX);
            (refusal.cause == Cause::Shed, Reverse(wait))
        })?;
        Some(Self {
            retry_after: longest_wait,
            ..named
        })
    }
}

impl From<Invalid> for Refusal<'_> {
    fn from(invalid: Invalid) -> Self {
        Self::permanent(Cause::Invalid, None, Some(invalid.0))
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

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(cause: Cause, retry_after: Option<Micros>) -> Refusal<'static> {
        Refusal {
            retry_after,
            ..Refusal::permanent(cause, None, None)
        }
    }

    #[test]
    fn the_callers_own_limit_is_named_and_the_wait_covers_all() {
        let merged = Refusal::merge_all(vec![
            refusal(Cause::Shed, Some(9)),
            refusal(Cause::Rate, Some(1)),
            refusal(Cause::Quota, Some(5)),
            refusal(Cause::Concurrency, Some(5)),
        ]);
        let merged = merged.unwrap();
        assert_eq!((merged.cause, merged.retry_after), (Cause::Quota, Some(9)));
    }

    #[test]
    fn no_wait_helps_if_one_limit_can_never_be_met() {
        let merged = Refusal::merge_all(vec![
            refusal(Cause::Rate, Some(1)),
            refusal(Cause::TooLarge, None),
        ]);
        assert_eq!(merged.unwrap().retry_after, None);
    }
}
