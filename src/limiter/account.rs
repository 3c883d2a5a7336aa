//! An operator's view of callers' counters. Looking is free of charge.

use std::sync::Arc;

use futures_util::future::join_all;

use super::{Failure, Limiter};
use crate::engine::{self, Context, Explanation, Holding, Invalid, Request, Usage};
use crate::policy::{Domain, Limit};
use crate::store::{Consumer, Group, Outcome, PAGE, StoreError};

impl Limiter {
    /// Lends the policy, the settings and the store's time.
    pub fn look<'p, T>(&'p self, work: impl FnOnce(Context<'p, '_>) -> T) -> T {
        self.consult(&self.store.view(), work)
    }

    pub fn holdings<'p>(
        &'p self,
        domain: &'p Domain,
        request: &Request<'_>,
        wanted: impl Fn(&Limit) -> bool,
    ) -> Result<Vec<Holding<'p>>, Invalid> {
        self.look(|context| engine::holdings(context, domain, request, wanted))
    }

    pub async fn usage(&self, holdings: &[&Holding<'_>]) -> Result<Vec<Usage>, StoreError> {
        let outcomes = self
            .apply_all(
                holdings
                    .iter()
                    .map(|holding| holding.inspection())
                    .collect(),
            )
            .await?;
        Ok(holdings
            .iter()
            .zip(&outcomes)
            .map(|(holding, outcome)| holding.usage(outcome))
            .collect())
    }

    /// With what remains of each limit that applies, if the store answers.
    pub async fn explain(
        &self,
        domain: &Domain,
        request: &Request<'_>,
    ) -> Result<Explanation, Invalid> {
        let mut explanation = self.look(|context| engine::explain(context, domain, request))?;
        let applies = |limit: &Limit| {
            explanation
                .limits
                .get(limit.index)
                .is_some_and(|each| each.counts.is_some())
        };
        let holdings = self.holdings(domain, request, applies)?;
        let on_route = |holding: &&Holding| {
            holding
                .route
                .is_none_or(|route| route.name == explanation.route)
        };
        let holdings: Vec<_> = holdings
            .iter()
            .filter(on_route)
            .filter(|holding| !holding.allowance.is_unlimited())
            .collect();
        for (holding, usage) in holdings
            .iter()
            .zip(self.usage(&holdings).await.unwrap_or_default())
        {
            if let Some(limit) = explanation.limits.get_mut(holding.limit.index) {
                limit.remaining = Some(usage.remaining());
            }
        }
        Ok(explanation)
    }

    pub async fn reset(&self, holdings: &[Holding<'_>]) -> Result<(), Failure> {
        self.apply_all(holdings.iter().map(Holding::reset).collect())
            .await?;
        Ok(())
    }

    async fn apply_all(&self, groups: Vec<Group>) -> Result<Vec<Outcome>, StoreError> {
        let mut outcomes = Vec::new();
        for page in groups.chunks(PAGE) {
            outcomes.extend(
                join_all(
                    page.iter()
                        .map(|group| self.store.apply(Arc::new(group.clone()), None)),
                )
                .await,
            );
        }
        outcomes.into_iter().collect()
    }

    /// The tenants that have used a quota lately, or the one, sorted by name.
    pub async fn consumers(
        &self,
        domain: &Domain,
        tenant: Option<&[u8]>,
    ) -> Result<Vec<Consumer>, StoreError> {
        let (mut consumers, now) = (
            self.store.consumers(&domain.name, tenant).await?,
            self.store.view().now,
        );
        consumers.retain(|consumer| consumer.until > now);
        consumers.sort_unstable_by(|a, b| a.tenant.cmp(&b.tenant));
        consumers.dedup_by(|a, b| a.tenant == b.tenant);
        Ok(consumers)
    }
}
