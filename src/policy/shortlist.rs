//! Finds the limits that may apply to a call without looking at all of them.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use ipnet::IpNet;

use super::attribute::{AttributeId, parse_address};
use super::limit::Limit;
use super::prefixes::Prefixes;

/// Something that a call has, and under which a limit can be filed.
#[derive(Clone, Copy)]
pub(super) enum Heading<'l> {
    Route(usize),
    Value(AttributeId, &'l [u8]),
    Prefix(AttributeId, &'l [u8]),
    Network(AttributeId, IpNet),
}

/// Holds the places of limits.
#[derive(Debug, Default)]
pub(super) struct Shortlist {
    always: Vec<usize>,
    by_route: Vec<Vec<usize>>,
    by_attribute: IndexMap<AttributeId, ByValue, RandomState>,
}

#[derive(Debug, Default)]
struct ByValue {
    values: HashMap<Vec<u8>, Vec<usize>>,
    prefixes: Prefixes,
    networks: HashMap<IpNet, Vec<usize>>,
    network_lengths: Vec<u8>,
}

impl Shortlist {
    /// Where there is a choice, as between a method and a path, the emptier headings are taken.
    pub fn add(&mut self, limit: &Limit) {
        let routes: Vec<_> = limit.routes.iter().copied().map(Heading::Route).collect();
        let of_when = limit.when.as_ref().and_then(|when| {
            let alternatives = when.headings().map(|tests| self.emptiest(tests));
            Some(alternatives.collect::<Option<Vec<_>>>()?.concat())
        });
        let choices = (!routes.is_empty())
            .then_some(routes)
            .into_iter()
            .chain(of_when);
        match self.emptiest(choices) {
            Some(headings) => headings
                .into_iter()
                .for_each(|heading| self.under(heading).push(limit.index)),
            None => self.always.push(limit.index),
        }
    }

    fn emptiest<'l>(
        &mut self,
        choices: impl Iterator<Item = Vec<Heading<'l>>>,
    ) -> Option<Vec<Heading<'l>>> {
        choices.min_by_key(|headings| {
            headings
                .iter()
                .map(|heading| self.under(*heading).len())
                .max()
        })
    }

    fn under(&mut self, heading: Heading) -> &mut Vec<usize> {
        let by_attribute = &mut self.by_attribute;
        match heading {
            Heading::Route(route) => {
                self.by_route
                    .resize_with(self.by_route.len().max(route + 1), Vec::new);
                &mut self.by_route[route]
            }
            Heading::Value(id, value) => by_attribute
                .entry(id)
                .or_default()
                .values
                .entry(value.into())
                .or_default(),
            Heading::Prefix(id, prefix) => {
                by_attribute.entry(id).or_default().prefixes.under(prefix)
            }
            Heading::Network(id, network) => {
                let ByValue {
                    networks,
                    network_lengths,
                    ..
                } = by_attribute.entry(id).or_default();
                if !network_lengths.contains(&network.prefix_len()) {
                    network_lengths.push(network.prefix_len());
                }
                networks.entry(network.trunc()).or_default()
            }
        }
    }

    /// In the order of the file.
    pub fn find<'v>(
        &self,
        route: usize,
        value: impl Fn(AttributeId) -> Option<&'v [u8]>,
    ) -> Vec<usize> {
        let mut places = [
            &self.always[..],
            self.by_route.get(route).map_or(&[], Vec::as_slice),
        ]
        .concat();
        for (attribute, filed) in &self.by_attribute {
            let Some(value) = value(*attribute) else {
                continue;
            };
            places.extend(filed.values.get(value).into_iter().flatten());
            places.extend(filed.prefixes.of(value));
            if !filed.networks.is_empty()
                && let Some(address) = parse_address(value)
            {
                let networks = filed
                    .network_lengths
                    .iter()
                    .filter_map(|length| IpNet::new(address, *length).ok());
                places.extend(
                    networks
                        .filter_map(|network| filed.networks.get(&network.trunc()))
                        .flatten(),
                );
            }
        }
        places.sort_unstable();
        places.dedup();
        places
    }
}
