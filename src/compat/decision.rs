//! The decision on a call to a descriptor domain. Matching starts it, and counting completes it.

use super::domain::{DescriptorDomain, Rate, Rule};
use super::settings::DescriptorSettings;
use crate::time::Micros;

#[derive(Debug, Default)]
pub struct DescriptorDecision<'r> {
    /// None if the call names an unknown domain.
    pub domain: Option<&'r DescriptorDomain>,
    /// One for each of the call's descriptors, in order.
    pub statuses: Vec<Status<'r>>,
    /// What the limits say, before the setting that lets all calls pass.
    pub is_over: bool,
    /// The store failed, so the decision does not rest on the shared counts.
    pub degraded: bool,
}

/// Where one descriptor stands.
#[derive(Debug, Default)]
pub struct Status<'r> {
    /// None if nothing matched, or if the descriptor brought a limit with it.
    pub rule: Option<&'r Rule>,
    /// None if the descriptor is not counted.
    pub rate: Option<Rate>,
    pub hits: u64,
    pub is_refund: bool,
    /// The count with this call's hits, whether or not they were kept.
    pub reached: u64,
    pub remaining: u32,
    pub reset: Micros,
    pub is_over: bool,
    /// The name of its metrics, where that holds the caller's values.
    pub metric_path: Option<Vec<u8>>,
}

impl<'r> DescriptorDecision<'r> {
    /// The statuses of the descriptors that a limit counts.
    pub fn counted(&self) -> impl DoubleEndedIterator<Item = &Status<'r>> {
        self.statuses.iter().filter(|status| status.rate.is_some())
    }

    pub fn is_refused(&self, settings: &DescriptorSettings) -> bool {
        self.is_over && !settings.shadow_mode
    }

    /// Sums up the statuses. One ordinary descriptor refuses a call by itself, but those in quota
    /// mode refuse only when all of them are spent.
    pub fn conclude(&mut self, settings: &DescriptorSettings) {
        let statuses = self.statuses.iter();
        let mut quotas = statuses
            .clone()
            .filter(|status| status.is_quota(settings))
            .peekable();
        let all_quotas_are_spent = quotas.peek().is_some() && quotas.all(Status::refuses);
        let mut statuses = statuses;
        self.is_over =
            all_quotas_are_spent || statuses.any(|status| status.refuses_alone(settings));
    }

    /// Refuses the call because the store could not count it.
    pub fn refuse_uncounted(&mut self) {
        self.statuses.fill_with(Status::default);
        self.is_over = true;
        self.degraded = true;
    }
}

impl Status<'_> {
    pub fn is_unlimited(&self) -> bool {
        self.rule.is_some_and(|rule| rule.rate.is_none())
    }

    pub fn is_shadow(&self) -> bool {
        self.rule.is_some_and(|rule| rule.shadow_mode)
    }

    pub fn is_quota(&self, settings: &DescriptorSettings) -> bool {
        let has_quota_mode = settings.quota_mode || self.rule.is_some_and(|rule| rule.quota_mode);
        has_quota_mode && !self.is_unlimited()
    }

    pub fn refuses(&self) -> bool {
        self.is_over && !self.is_shadow()
    }

    /// Whether it refuses the call whatever the other descriptors say.
    pub fn refuses_alone(&self, settings: &DescriptorSettings) -> bool {
        self.refuses() && !self.is_quota(settings)
    }

    /// The requests that a window allows, or 0 if the descriptor is not counted.
    pub fn limit(&self) -> u64 {
        self.rate.map_or(0, |rate| rate.requests.into())
    }
}
