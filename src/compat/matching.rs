//! Finds the rule and the counter for each descriptor of a call. This is pure.

use super::decision::{DescriptorDecision, Status};
use super::domain::{DescriptorDomain, Rate, Rule};
use crate::engine::shard_of;
use crate::proto::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use crate::proto::envoy::service::ratelimit::v3::RateLimitRequest;
use crate::protocol::TimeUnit;
use crate::secret::{Digest, Purpose, Secret};
use crate::store::{MAX_AMOUNT, MAX_CHARGES};

/// A call with more descriptors is refused.
const MAX_DESCRIPTORS: usize = MAX_CHARGES / 4;

/// Whose count a descriptor adds to. The length of the window is still to be added to the digest.
pub struct CounterName {
    /// It holds the domain and the entries. Their order is part of the stored format.
    pub digest: Digest,
    /// The first entry picks it, so that descriptors which start alike are on one shard.
    pub shard: Option<usize>,
}

impl CounterName {
    fn new(secret: Secret, domain: &DescriptorDomain) -> Self {
        Self {
            digest: secret
                .digest(Purpose::Descriptor)
                .text(domain.name.as_bytes()),
            shard: None,
        }
    }

    fn add_entry(&mut self, key: &[u8], value: &[u8]) {
        self.shard.get_or_insert_with(|| shard_of([key, value]));
        self.digest.add(key).add(value);
    }
}

/// Returns the decision as it stands before counting, and a name for each of its counted statuses.
pub fn match_call<'r>(
    domain: Option<&'r DescriptorDomain>,
    call: &RateLimitRequest,
    secret: Secret,
) -> (DescriptorDecision<'r>, Vec<CounterName>) {
    let mut decision = DescriptorDecision {
        domain,
        ..DescriptorDecision::default()
    };
    decision
        .statuses
        .resize_with(call.descriptors.len(), Status::default);
    let Some(domain) = domain else {
        return (decision, Vec::new());
    };
    if call.descriptors.len() > MAX_DESCRIPTORS {
        decision.is_over = true;
        return (decision, Vec::new());
    }

    let call_hits = u64::from(call.hits_addend.max(1));
    let mut names = Vec::with_capacity(call.descriptors.len());
    for (descriptor, status) in call.descriptors.iter().zip(&mut decision.statuses) {
        let mut name = CounterName::new(secret, domain);
        *status = match_descriptor(domain, descriptor, &mut name);
        status.hits = descriptor.hits_addend.unwrap_or(call_hits).min(MAX_AMOUNT);
        status.is_refund = descriptor.is_negative_hits;
        names.push(name);
    }
    drop_replaced(&mut decision.statuses);

    let mut statuses = decision.statuses.iter();
    names.retain(|_| statuses.next().is_some_and(|status| status.rate.is_some()));
    (decision, names)
}

fn entries(descriptor: &RateLimitDescriptor) -> impl Iterator<Item = (&[u8], &[u8])> {
    descriptor
        .entries
        .iter()
        .map(|entry| (&*entry.key, &*entry.value))
}

fn match_descriptor<'r>(
    domain: &'r DescriptorDomain,
    descriptor: &RateLimitDescriptor,
    name: &mut CounterName,
) -> Status<'r> {
    if let Some(rate) = rate_override(descriptor) {
        for (key, value) in entries(descriptor) {
            name.add_entry(key, value);
        }
        return Status {
            rate: Some(rate),
            ..Status::default()
        };
    }
    let rule = domain.walk(entries(descriptor), |key, value, node| {
        if node.shares_count {
            name.add_entry(key, node.value.as_bytes());
        } else {
            name.add_entry(key, value);
        }
    });
    let Some(rule) = rule else {
        return Status::default();
    };
    Status {
        rule: Some(rule),
        rate: rule.rate,
        metric_path: rule
            .metric_has_values
            .then(|| metric_path(domain, rule, descriptor)),
        ..Status::default()
    }
}

/// The limit that a descriptor brings with it. One without a unit means nothing, so the file's rule
/// applies.
fn rate_override(descriptor: &RateLimitDescriptor) -> Option<Rate> {
    let limit = descriptor.limit?;
    Some(Rate {
        requests: limit.requests_per_unit,
        unit: TimeUnit::numbered(limit.unit)?,
        multiplier: limit.unit_multiplier,
    })
}

/// Clears the statuses whose rule is named in the `replaces` of another rule that matched.
fn drop_replaced(statuses: &mut [Status]) {
    let rules = statuses.iter().filter_map(|status| status.rule);
    let replaced: Vec<&String> = rules.flat_map(|rule| &rule.replaces).collect();
    for status in statuses {
        let is_replaced = status
            .rule
            .is_some_and(|rule| replaced.contains(&&rule.name));
        if is_replaced && status.rate.is_some() {
            *status = Status::default();
        }
    }
}

/// The rule's path with the caller's values, at the levels that ask for them.
fn metric_path(
    domain: &DescriptorDomain,
    rule: &Rule,
    descriptor: &RateLimitDescriptor,
) -> Vec<u8> {
    // In a detailed name envoyproxy/ratelimit writes the `_` even before an empty value, unless a
    // pattern with a shared count matched at some level.
    let mut always_separates = rule.detailed_metric;
    domain.walk(entries(descriptor), |_, value, node| {
        if node.shares_count && value != node.value.as_bytes() {
            always_separates = false;
        }
    });
    let mut path = domain.name.clone().into_bytes();
    domain.walk(entries(descriptor), |key, value, node| {
        let shows_value = !node.shares_count && (rule.detailed_metric || node.value_to_metric);
        let shown = if shows_value {
            value
        } else {
            node.value.as_bytes()
        };
        path.push(b'.');
        path.extend_from_slice(key);
        if always_separates || !shown.is_empty() {
            path.push(b'_');
        }
        path.extend_from_slice(shown);
    });
    path
}
