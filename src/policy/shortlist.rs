//! Finds the limits that may apply to a call, without looking at all of them.
//!
//! It is an index like a book's. Each limit is listed under headings, of which a call must have one
//! for the limit to apply: its routes, or what a test in its `when` accepts. The index may name a
//! limit that turns out not to apply, but it never misses one that does.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use ipnet::IpNet;

use super::address::tested_addresses;
use super::condition::{Conditions, Test};
use super::limit::Limit;
use super::prefixes::Prefixes;
use super::schema::AttributeId;

#[derive(Clone, Copy)]
enum Heading<'l> {
    Route(usize),
    Value(AttributeId, &'l [u8]),
    Prefix(AttributeId, &'l [u8]),
    Network(AttributeId, IpNet),
}

/// Every number in it is the index of a limit.
#[derive(Debug, Default)]
pub(super) struct Shortlist {
    /// The limits that have no heading, and so are tried on every call.
    always: Vec<usize>,
    by_route: Vec<Vec<usize>>,
    by_attribute: IndexMap<AttributeId, AttributeIndex, RandomState>,
}

#[derive(Debug, Default)]
struct AttributeIndex {
    values: HashMap<Vec<u8>, Vec<usize>>,
    prefixes: Prefixes,
    networks: HashMap<IpNet, Vec<usize>>,
    /// The prefix lengths that occur in `networks`.
    network_lengths: Vec<u8>,
}

impl Shortlist {
    pub fn add(&mut self, limit: &Limit) {
        let mut choices = Vec::new();
        if !limit.routes.is_empty() {
            choices.push(limit.routes.iter().copied().map(Heading::Route).collect());
        }
        if let Some(when) = &limit.when {
            choices.extend(self.headings_of_conditions(when));
        }
        let Some(headings) = self.least_crowded(choices) else {
            self.always.push(limit.index);
            return;
        };
        for heading in headings {
            self.under(heading).push(limit.index);
        }
    }

    /// Any alternative can make the conditions hold, so each needs the headings of one of its tests.
    fn headings_of_conditions<'l>(&mut self, when: &'l Conditions) -> Option<Vec<Heading<'l>>> {
        let mut headings = Vec::new();
        for tests in &when.alternatives {
            let choices = tests.iter().filter_map(headings_of_test).collect();
            headings.extend(self.least_crowded(choices)?);
        }
        Some(headings)
    }

    /// Many limits may test the same method but different paths. Listing them by path then keeps
    /// each call's list short.
    fn least_crowded<'l>(&mut self, choices: Vec<Vec<Heading<'l>>>) -> Option<Vec<Heading<'l>>> {
        choices.into_iter().min_by_key(|headings| {
            let lengths = headings.iter().map(|heading| self.under(*heading).len());
            lengths.max()
        })
    }

    fn under(&mut self, heading: Heading) -> &mut Vec<usize> {
        match heading {
            Heading::Route(route) => {
                if self.by_route.len() <= route {
                    self.by_route.resize_with(route + 1, Vec::new);
                }
                &mut self.by_route[route]
            }
            Heading::Value(id, value) => self.index_of(id).values.entry(value.into()).or_default(),
            Heading::Prefix(id, prefix) => self.index_of(id).prefixes.under(prefix),
            Heading::Network(id, network) => {
                let index = self.index_of(id);
                if !index.network_lengths.contains(&network.prefix_len()) {
                    index.network_lengths.push(network.prefix_len());
                }
                index.networks.entry(network.trunc()).or_default()
            }
        }
    }

    fn index_of(&mut self, attribute: AttributeId) -> &mut AttributeIndex {
        self.by_attribute.entry(attribute).or_default()
    }

    /// The limits that may apply to a call, in the order of the file.
    pub fn find<'v>(
        &self,
        route: usize,
        value_of: impl Fn(AttributeId) -> Option<&'v [u8]>,
    ) -> Vec<usize> {
        let of_route = self.by_route.get(route).map_or(&[][..], Vec::as_slice);
        let mut limits = [&self.always, of_route].concat();
        for (attribute, index) in &self.by_attribute {
            if let Some(value) = value_of(*attribute) {
                index.find(value, &mut limits);
            }
        }
        limits.sort_unstable();
        limits.dedup();
        limits
    }
}

impl AttributeIndex {
    fn find(&self, value: &[u8], limits: &mut Vec<usize>) {
        if let Some(listed) = self.values.get(value) {
            limits.extend(listed);
        }
        limits.extend(self.prefixes.of(value));
        if self.networks.is_empty() {
            return;
        }
        for address in tested_addresses(value) {
            for length in &self.network_lengths {
                if let Ok(network) = IpNet::new(address, *length)
                    && let Some(listed) = self.networks.get(&network.trunc())
                {
                    limits.extend(listed);
                }
            }
        }
    }
}

/// There are none if the test accepts something that cannot be listed.
fn headings_of_test(test: &Test) -> Option<Vec<Heading<'_>>> {
    if test.accepts_any_value || test.accepts_absence || !test.patterns.is_empty() {
        return None;
    }
    let id = test.attribute;
    let values = test.values.iter().map(|value| Heading::Value(id, value));
    let prefixes = test
        .prefixes
        .iter()
        .map(|prefix| Heading::Prefix(id, prefix));
    let networks = test
        .networks
        .ranges()
        .iter()
        .map(|range| Heading::Network(id, *range));
    Some(values.chain(prefixes).chain(networks).collect())
}
