//! Adds one worker's calls to the replica's statistics. It remembers where the counts of the current
//! rules are, so that a call need not look them up by name.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::hits::{Hits, RuleCounts};
use super::totals::{ResponseTimes, ServiceCounter, Stats};
use crate::compat::decision::{DescriptorDecision, Status};
use crate::compat::domain::DescriptorDomain;
use crate::compat::ruleset::DescriptorRules;
use crate::compat::settings::DescriptorSettings;

/// Where one domain's counts are. Each is looked up at its first use.
struct DomainCounts {
    rules: Vec<OnceLock<Arc<RuleCounts>>>,
    /// For all the limits that descriptors bring with them.
    overrides: OnceLock<Arc<RuleCounts>>,
}

impl DomainCounts {
    fn of_all(rules: &DescriptorRules) -> Vec<Self> {
        let of_domain = |domain: &DescriptorDomain| Self {
            rules: vec![OnceLock::new(); domain.rules.len()],
            overrides: OnceLock::new(),
        };
        rules.domains().map(of_domain).collect()
    }
}

pub struct Recorder {
    stats: Arc<Stats>,
    response_times: Arc<ResponseTimes>,
    domains: Vec<DomainCounts>,
}

impl Recorder {
    pub fn new(stats: Arc<Stats>, rules: &DescriptorRules) -> Self {
        let response_times = stats.new_response_times();
        Self {
            stats,
            response_times,
            domains: DomainCounts::of_all(rules),
        }
    }

    pub fn with_rules(&self, rules: &DescriptorRules) -> Self {
        Self {
            stats: self.stats.clone(),
            response_times: self.response_times.clone(),
            domains: DomainCounts::of_all(rules),
        }
    }

    pub fn stats(&self) -> &Arc<Stats> {
        &self.stats
    }

    fn answered(&self, took: Duration) {
        self.stats.add(ServiceCounter::Requests, 1);
        self.stats.sample(took);
        self.response_times.record(took);
    }

    pub fn failed(&self, errors: ServiceCounter, took: Duration) {
        self.stats.add(errors, 1);
        self.answered(took);
    }

    pub fn decided(
        &self,
        decision: &DescriptorDecision,
        settings: &DescriptorSettings,
        took: Duration,
    ) {
        self.answered(took);
        if decision.is_over && settings.shadow_mode {
            self.stats.add(ServiceCounter::Shadowed, 1);
        }
        let Some(domain) = decision.domain else {
            self.stats
                .add(ServiceCounter::UnknownDomains, decision.statuses.len());
            return;
        };
        for status in decision.counted() {
            let hits = Hits::of(status, settings.near_limit_ratio);
            let path = status.metric_path.as_ref();
            match path.and_then(|path| self.stats.counts_with_values(path)) {
                Some(counts) => counts.add(&hits),
                None => self.counts_of_rule(domain, status).add(&hits),
            }
        }
    }

    fn counts_of_rule(&self, domain: &DescriptorDomain, status: &Status) -> &RuleCounts {
        let counts = &self.domains[domain.index];
        match status.rule {
            Some(rule) => {
                counts.rules[rule.index].get_or_init(|| self.stats.counts(rule.path.as_bytes()))
            }
            None => counts.overrides.get_or_init(|| {
                let path = format!("{}.override", domain.name);
                self.stats.counts(path.as_bytes())
            }),
        }
    }
}
