//! What the ports answer with, in a place where a new policy can replace it between calls.

use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::compat::{DescriptorService, Ruleset, Stats};
use crate::limiter::{Limiter, Replica};
use crate::store::Store;

/// The two that decide calls, under one version of the rules.
pub(crate) struct Deciders {
    /// For the domains in weir's dialect.
    pub limiter: Arc<Limiter>,
    /// For those in envoyproxy/ratelimit's.
    pub descriptors: DescriptorService,
}

/// A handle to the current [`Deciders`]. Its clones all see a replacement.
#[derive(Clone)]
pub struct Live(Arc<ArcSwap<Deciders>>);

impl Live {
    pub(crate) fn new(
        rules: Ruleset,
        store: Arc<dyn Store>,
        replica: Arc<Replica>,
        stats: Arc<Stats>,
    ) -> Self {
        let limiter = Arc::new(Limiter::new(rules.policy, store, replica));
        let descriptors = DescriptorService::new(limiter.clone(), rules.descriptors, stats);
        Self(Arc::new(ArcSwap::from_pointee(Deciders {
            limiter,
            descriptors,
        })))
    }

    pub fn limiter(&self) -> Arc<Limiter> {
        self.0.load().limiter.clone()
    }

    pub(crate) fn deciders(&self) -> Arc<Deciders> {
        self.0.load_full()
    }

    /// Calls in flight end under the old rules. Counts are kept.
    pub(crate) fn replace(&self, rules: Ruleset) {
        let old = self.0.load();
        let limiter = Arc::new(old.limiter.with_policy(rules.policy));
        let descriptors = old
            .descriptors
            .with_rules(limiter.clone(), rules.descriptors);
        self.0.store(Arc::new(Deciders {
            limiter,
            descriptors,
        }));
    }
}
