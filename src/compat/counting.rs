//! Plans and decides calls to envoyproxy/ratelimit's domains, on the same charges as any other.
//! They keep its way of counting: add first, in fixed windows, and refuse if a count is then over.

use super::Context;
use super::calendar::Calendar;
use super::gate::{Counter, shard_of};
use super::request::{Descriptor, Request};
use crate::policy::{Cycle, OnFailure, Rule, TimeUnit, Tree, TreePace, TreeSettings};
use crate::secret::Purpose;
use crate::store::{
    Charge, ChargeClass, Group, Key, MAX_AMOUNT, MAX_CHARGES, Meter, Mode, Outcome,
};
use crate::time::{DAY, Micros};

/// One for each of a call's descriptors, in order.
#[derive(Debug, Default)]
pub struct TreeStatus<'p> {
    /// None if nothing matched, or if the descriptor brought its own limit.
    pub rule: Option<&'p Rule>,
    /// None if it is not counted.
    pub pace: Option<TreePace>,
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

impl TreeStatus<'_> {
    pub fn is_unlimited(&self) -> bool {
        self.rule.is_some_and(|rule| rule.pace.is_none())
    }

    pub fn is_shadow(&self) -> bool {
        self.rule.is_some_and(|rule| rule.shadow_mode)
    }

    pub fn refuses(&self) -> bool {
        self.is_over && !self.is_shadow()
    }

    pub fn is_quota(&self, settings: &TreeSettings) -> bool {
        !self.is_unlimited()
            && (settings.quota_mode || self.rule.is_some_and(|rule| rule.quota_mode))
    }
}

#[derive(Debug, Default)]
pub struct TreeDecision<'p> {
    pub tree: Option<&'p Tree>,
    pub statuses: Vec<TreeStatus<'p>>,
    /// What the limits say, before the setting that lets all calls pass.
    pub is_over: bool,
    pub degraded: bool,
}

pub fn plan_tree<'p>(context: Context<'p, '_>, request: &Request<'_>) -> (TreeDecision<'p>, Group) {
    let (tree, settings) = (
        context.policy.tree(request.domain),
        &context.policy.tree_settings,
    );
    let mut decision = TreeDecision {
        tree,
        ..TreeDecision::default()
    };
    let mut group = Group {
        falls_back: settings.on_failure == Some(OnFailure::Allow),
        ..Group::default()
    };
    decision
        .statuses
        .resize_with(request.descriptors.len(), TreeStatus::default);
    decision.is_over = tree.is_some() && request.descriptors.len() > MAX_CHARGES / 2;
    let Some(tree) = tree.filter(|_| !decision.is_over) else {
        return (decision, group);
    };

    let (mut rest, mut counters) = (
        &request.entries[..],
        Vec::with_capacity(request.descriptors.len()),
    );
    for (index, (descriptor, status)) in request
        .descriptors
        .iter()
        .zip(&mut decision.statuses)
        .enumerate()
    {
        let own;
        (own, rest) = rest.split_at(
            rest.iter()
                .take_while(|entry| entry.descriptor == index)
                .count(),
        );
        (status.hits, status.is_refund) = (
            descriptor.hits.unwrap_or(request.hits).min(MAX_AMOUNT),
            descriptor.refund,
        );
        counters.push(find(
            context,
            tree,
            descriptor,
            own.iter().map(|entry| (entry.key, entry.value)),
            status,
        ));
    }
    let replaced: Vec<&String> = decision
        .statuses
        .iter()
        .filter_map(|status| status.rule)
        .flat_map(|rule| &rule.replaces)
        .collect();
    for status in decision
        .statuses
        .iter_mut()
        .filter(|status| status.pace.is_some())
    {
        if status
            .rule
            .is_some_and(|rule| replaced.contains(&&rule.name))
        {
            *status = TreeStatus::default();
        }
    }

    let quotas = decision
        .statuses
        .iter()
        .filter(|status| status.is_quota(settings))
        .count();
    for (status, counter) in decision.statuses.iter().zip(counters) {
        let (Some(pace), Some(Counter { key, meter, input })) = (status.pace, counter) else {
            continue;
        };
        group
            .inputs
            .extend(context.secret_is_provisional.then_some((key, input)));
        let mode = match settings.stop_increment {
            _ if status.is_refund => Mode::Refund,
            true if !(status.is_shadow() || settings.shadow_mode) => {
                // One of several quotas cannot refuse by itself.
                if status.is_quota(settings) && quotas > 1 {
                    Mode::Observe
                } else {
                    Mode::Enforce
                }
            }
            _ => Mode::Record,
        };
        // Here 0 hits pass at exactly the limit, and a repeated descriptor counts each time.
        let earlier: u64 = group
            .charges
            .iter()
            .filter(|other| other.key == key && other.terms.mode != Mode::Refund)
            .map(|other| other.terms.amount)
            .sum();
        let ceiling =
            (u64::from(pace.requests) + u64::from(status.hits == 0)).saturating_sub(earlier);
        let class = if pace.length() >= DAY {
            ChargeClass::Quota
        } else {
            ChargeClass::Plain
        };
        group.charges.push(Charge {
            class,
            ..Charge::new(key, meter, mode, status.hits, ceiling)
        });
    }
    (decision, group)
}

/// Fills in the descriptor's rule and pace, and returns its counter.
fn find<'p, 'e>(
    context: Context<'p, '_>,
    tree: &'p Tree,
    descriptor: &Descriptor,
    entries: impl Iterator<Item = (&'e [u8], &'e [u8])> + Clone,
    status: &mut TreeStatus<'p>,
) -> Option<Counter> {
    let mut digest = context
        .secret
        .digest(Purpose::Descriptor)
        .text(tree.name.as_bytes());
    let mut shard = None;
    let mut count_under = |key: &[u8], value: &[u8]| {
        // Descriptors that start alike are on one shard.
        shard.get_or_insert_with(|| shard_of([key, value]));
        digest.add(key).add(value);
    };
    if descriptor.own_limit.is_some() {
        entries.for_each(|(key, value)| count_under(key, value));
        status.pace = descriptor.own_limit;
    } else {
        let rule = tree.walk(entries.clone(), |key, value, node| {
            count_under(
                key,
                if node.shares {
                    node.value.as_bytes()
                } else {
                    value
                },
            )
        })?;
        (status.rule, status.pace) = (Some(rule), rule.pace);
        status.metric_path = rule.names_values.then(|| metric_path(tree, rule, entries));
    }

    let pace = status.pace?;
    let by_calendar = context.policy.tree_settings.calendar_months
        && pace.length() == TimeUnit::Month.length()
        && pace.unit == TimeUnit::Month;
    let bounds = by_calendar
        .then(|| {
            Calendar {
                zone: None,
                billing_day: 1,
            }
            .bounds(Cycle::Month, context.now)
        })
        .flatten();
    let meter = bounds.map_or(
        Meter::Fixed {
            length: pace.length(),
        },
        |bounds| Meter::Calendar { bounds },
    );
    let digest = digest.number(pace.length() + u64::from(by_calendar));
    Some(Counter {
        key: Key::from_digest(digest.finish()).on_shard(shard.unwrap_or(0)),
        meter,
        input: digest.input,
    })
}

fn metric_path<'e>(
    tree: &Tree,
    rule: &Rule,
    entries: impl Iterator<Item = (&'e [u8], &'e [u8])> + Clone,
) -> Vec<u8> {
    // An empty value leaves its `_` in a detailed name, unless a shared wildcard matched.
    let mut keeps_joint = rule.detailed_metric;
    tree.walk(entries.clone(), |_, value, node| {
        keeps_joint &= !node.shares || value == node.value.as_bytes();
    });
    let mut path = tree.name.clone().into_bytes();
    tree.walk(entries, |key, value, node| {
        let shown = if !node.shares && (rule.detailed_metric || node.value_to_metric) {
            value
        } else {
            node.value.as_bytes()
        };
        let joint: &[u8] = if shown.is_empty() && !keeps_joint {
            b""
        } else {
            b"_"
        };
        [b".", key, joint, shown]
            .into_iter()
            .for_each(|part| path.extend_from_slice(part));
    });
    path
}

pub fn decide_tree(
    decision: &mut TreeDecision<'_>,
    settings: &TreeSettings,
    group: &Group,
    outcome: &Outcome,
) {
    let counted = decision
        .statuses
        .iter_mut()
        .filter(|status| status.pace.is_some());
    for ((status, charge), reading) in counted.zip(&group.charges).zip(&outcome.readings) {
        let limit = status.pace.map_or(0, |pace| u64::from(pace.requests));
        let decides = matches!(charge.terms.mode, Mode::Enforce | Mode::Observe);
        status.is_over = if decides {
            !reading.fits
        } else {
            reading.used > limit && !status.is_refund
        };
        status.reached = if decides && status.is_over {
            (reading.used + status.hits).max(limit + 1)
        } else {
            reading.used
        };
        status.remaining = limit.saturating_sub(status.reached) as u32;
        status.reset = reading.reset;
    }
    let quotas = || {
        decision
            .statuses
            .iter()
            .filter(|status| status.is_quota(settings))
    };
    let all_quotas_are_spent = quotas().next().is_some() && quotas().all(TreeStatus::refuses);
    decision.is_over = all_quotas_are_spent
        || decision
            .statuses
            .iter()
            .any(|status| status.refuses() && !status.is_quota(settings));
    decision.degraded = outcome.fault.is_some();
}
