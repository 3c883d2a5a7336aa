//! Answers `ShouldRateLimit` for descriptor domains, and counts each call in the metrics.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::decision::DescriptorDecision;
use super::ruleset::DescriptorRules;
use super::stats::{Recorder, ServiceCounter, Stats};
use super::{answer, counting, matching};
use crate::engine::{Cause, Coverage, Invalid};
use crate::limiter::{Deadline, Failure, Limiter};
use crate::proto::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use crate::telemetry::{Series, Subject, SubjectLabels, SubjectNames, Tally, Timer};

/// One worker's view of one version of the rules. It counts in the store of the limiter beside it.
pub struct DescriptorService {
    limiter: Arc<Limiter>,
    rules: Arc<DescriptorRules>,
    /// Counts under weir's own metric names.
    tally: Arc<Tally>,
    /// Counts under envoyproxy/ratelimit's.
    recorder: Recorder,
}

impl DescriptorService {
    pub fn new(limiter: Arc<Limiter>, rules: Arc<DescriptorRules>, stats: Arc<Stats>) -> Self {
        Self {
            tally: limiter.replica().metrics.new_tally(rules.clone()),
            recorder: Recorder::new(stats, &rules),
            limiter,
            rules,
        }
    }

    /// The same counts under other rules.
    pub fn with_rules(&self, limiter: Arc<Limiter>, rules: Arc<DescriptorRules>) -> Self {
        Self {
            tally: limiter.replica().metrics.new_tally(rules.clone()),
            recorder: self.recorder.with_rules(&rules),
            limiter,
            rules,
        }
    }

    pub fn rules(&self) -> &DescriptorRules {
        &self.rules
    }

    pub fn stats(&self) -> &Arc<Stats> {
        self.recorder.stats()
    }

    /// Whether calls to this domain are answered here. A replica without any domain in weir's
    /// dialect answers for unknown domains as envoyproxy/ratelimit would, too.
    pub fn serves(&self, domain: &[u8]) -> bool {
        self.limiter.policy().domains().next().is_none() || self.rules.domain(domain).is_some()
    }

    /// Unlike a call to one of weir's own domains this can fail, so that Envoy's failure setting
    /// decides.
    pub async fn should_rate_limit(
        &self,
        call: &RateLimitRequest,
        deadline: Deadline,
    ) -> Result<RateLimitResponse, Failure> {
        let started = Instant::now();
        if let Err(invalid) = self.validate(call) {
            self.recorder
                .failed(ServiceCounter::OtherErrors, started.elapsed());
            return Err(invalid.into());
        }

        let settings = &self.rules.settings;
        let view = self.limiter.store().view();
        let domain = self.rules.domain(&call.domain);
        if domain.is_none() {
            self.limiter.gaps().note_unknown_domain(&call.domain);
        }
        let (mut decision, names) = matching::match_call(domain, call, view.secret);
        let counted = counting::count(
            &self.limiter,
            &view,
            settings,
            &mut decision,
            names,
            deadline,
        )
        .await;
        if counted.is_err() {
            decision.refuse_uncounted();
        }

        let took = started.elapsed();
        self.add_to_tally(&decision, took);
        if let Err(error) = counted
            && settings.on_failure.is_none()
        {
            self.recorder.failed(ServiceCounter::RedisErrors, took);
            return Err(error.into());
        }
        self.recorder.decided(&decision, settings, took);
        Ok(answer::response(call, &decision, settings))
    }

    /// The messages are envoyproxy/ratelimit's, since callers may look for them.
    fn validate(&self, call: &RateLimitRequest) -> Result<(), Invalid> {
        let cause = if call.domain.is_empty() {
            "rate limit domain must not be empty"
        } else if call.descriptors.is_empty() {
            "rate limit descriptor list must not be empty"
        } else if self.rules.is_awaited {
            "no rate limit configuration loaded"
        } else {
            return Ok(());
        };
        Err(Invalid(cause.into()))
    }

    fn add_to_tally(&self, decision: &DescriptorDecision, took: Duration) {
        let is_refused = decision.is_refused(&self.rules.settings);
        let mut statuses = decision.statuses.iter();
        let refusing = statuses
            .clone()
            .find(|status| is_refused && status.refuses());
        let refusing_rule = refusing.and_then(|status| status.rule);
        let subject = match decision.domain {
            None => Subject::Unknown,
            Some(domain) => Subject::Domain {
                index: domain.index as u32,
                route: None,
                plan: None,
                limit: refusing_rule.map(|rule| rule.index as u32),
            },
        };
        let has_match = statuses.any(|status| status.rule.is_some() || status.rate.is_some());
        let coverage = match decision.domain {
            None => Coverage::UnknownDomain,
            Some(_) if decision.is_over || has_match => Coverage::Matched,
            Some(_) => Coverage::NoLimit,
        };
        self.tally.count(Series::Decision {
            subject,
            cause: is_refused.then_some(Cause::Rate),
            delayed: false,
            degraded: decision.degraded,
            coverage,
        });
        self.tally.time(Timer::Decision, took);
    }
}

/// A descriptor domain has no routes or plans, and a rule's path serves as the name of its limit.
impl SubjectNames for DescriptorRules {
    fn names(&self, subject: &Subject) -> Option<SubjectLabels<'_>> {
        let Subject::Domain { index, limit, .. } = *subject else {
            return None;
        };
        let domain = self.domain_at(index as usize)?;
        let rule = limit.and_then(|index| domain.rules.get(index as usize));
        Some(SubjectLabels {
            domain: &domain.name,
            limit: rule.map_or("", |rule| &rule.path),
            ..SubjectLabels::default()
        })
    }
}
