//! Calls to envoyproxy/ratelimit's domains.

use std::sync::Arc;
use std::time::Instant;

use super::{Deadline, Failure, Limiter};
use crate::engine::{self, Invalid, Request, TreeDecision};
use crate::telemetry::{Series, Timer};

impl Limiter {
    /// Unlike weir's own domains these can fail, so that Envoy's failure setting decides.
    pub async fn check_tree(
        &self,
        request: &Request<'_>,
        deadline: Deadline,
    ) -> Result<TreeDecision<'_>, Failure> {
        let (started, settings, stats) = (
            Instant::now(),
            &self.policy.tree_settings,
            &self.replica.stats,
        );
        let unanswerable = [
            (
                request.domain.is_empty(),
                "rate limit domain must not be empty",
            ),
            (
                request.is_empty(),
                "rate limit descriptor list must not be empty",
            ),
            (self.policy.is_awaited, "no rate limit configuration loaded"),
        ];
        if let Some((_, cause)) = unanswerable.into_iter().find(|(holds, _)| *holds) {
            let took = started.elapsed();
            self.tally.time(Timer::Response, took);
            stats.failed(false, took);
            return Err(Invalid(cause.into()).into());
        }

        let (mut decision, group) = self.consult(&self.store.view(), |context| {
            engine::plan_tree(context, request)
        });
        let mut failure = None;
        if !group.charges.is_empty() {
            let group = Arc::new(group);
            match self.apply(group.clone(), deadline).await {
                Ok(outcome) => engine::decide_tree(&mut decision, settings, &group, &outcome),
                Err(error) => {
                    decision.statuses.fill_with(Default::default);
                    (decision.is_over, decision.degraded) = (true, true);
                    failure = settings.on_failure.is_none().then_some(error);
                }
            }
        }
        let took = started.elapsed();
        self.count(Series::of_tree(&decision, settings), took);
        self.tally.time(Timer::Response, took);
        if let Some(error) = failure {
            stats.failed(true, took);
            return Err(error.into());
        }
        self.rule_stats.count(stats, &decision, settings, took);
        Ok(decision)
    }
}
