//! `when`, `unless` and the other tests of a call's attributes.

use foldhash::HashSet;
use indexmap::IndexMap;
use ipnet::IpNet;
use regex::{Regex, RegexBuilder};
use serde::Deserialize;

use super::attribute::{AttributeId, AttributeType, Schema, fold, parse_address};
use super::read::{At, Flag, OneOrMany, Problem, Scalar, ScalarOrMap};
use super::routing::path;
use super::shortlist::Heading;

/// A map whose tests must all hold, or a list of such maps of which one must.
pub type RawConditions = OneOrMany<IndexMap<Scalar, OneOrMany<ScalarOrMap<RawTest>>>>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RawTest {
    prefix: OneOrMany<Scalar>,
    regex: OneOrMany<Scalar>,
    cidr: OneOrMany<Scalar>,
    present: Option<Flag>,
}

#[derive(Debug)]
pub struct Conditions(Vec<Vec<Test>>);

/// Holds if any of its parts does.
#[derive(Debug)]
struct Test {
    attribute: AttributeId,
    present: bool,
    absent: bool,
    values: HashSet<Vec<u8>>,
    prefixes: Vec<Vec<u8>>,
    /// `.` matches a line break and a stray byte too, or adding one would slip past them.
    patterns: Vec<Regex>,
    networks: Networks,
}

impl Conditions {
    pub(super) fn compile(written: RawConditions, schema: &mut Schema) -> Result<Self, Problem> {
        let mut alternatives = Vec::new();
        let is_list = written.0.len() > 1;
        for (index, tests) in written.0.into_iter().enumerate() {
            let compiled = tests.into_iter().map(|(name, parts)| {
                let attribute = schema.add(&name, AttributeType::Text);
                Test::compile(attribute, schema.kind(attribute), parts).at(&*name)
            });
            let tests: Result<Vec<_>, _> = compiled.collect();
            alternatives.push(if is_list { tests.at(index)? } else { tests? });
        }
        if alternatives.is_empty() || alternatives.iter().any(Vec::is_empty) {
            return Err(Problem::new(
                "an empty condition; write one such as `{ tenant: acme }`, or leave it out",
            ));
        }
        Ok(Self(alternatives))
    }

    pub fn hold<'v>(&self, value: impl Fn(AttributeId) -> Option<&'v [u8]>) -> bool {
        self.0
            .iter()
            .any(|tests| tests.iter().all(|test| test.holds(value(test.attribute))))
    }

    pub fn attributes(&self) -> impl Iterator<Item = AttributeId> {
        self.0.iter().flatten().map(|test| test.attribute)
    }

    /// For each alternative, those of its tests that hold only under one of a list of headings.
    pub(super) fn headings(&self) -> impl Iterator<Item = impl Iterator<Item = Vec<Heading<'_>>>> {
        self.0
            .iter()
            .map(|tests| tests.iter().filter_map(Test::headings))
    }
}

impl Test {
    fn headings(&self) -> Option<Vec<Heading<'_>>> {
        let values = self
            .values
            .iter()
            .map(|value| Heading::Value(self.attribute, value));
        let prefixes = self
            .prefixes
            .iter()
            .map(|prefix| Heading::Prefix(self.attribute, prefix));
        let networks = self
            .networks
            .0
            .iter()
            .map(|network| Heading::Network(self.attribute, *network));
        let is_listed = !(self.present || self.absent) && self.patterns.is_empty();
        is_listed.then(|| values.chain(prefixes).chain(networks).collect())
    }

    fn compile(
        attribute: AttributeId,
        kind: AttributeType,
        parts: OneOrMany<ScalarOrMap<RawTest>>,
    ) -> Result<Self, Problem> {
        let mut test = Self {
            attribute,
            present: false,
            absent: false,
            values: HashSet::default(),
            prefixes: Vec::new(),
            patterns: Vec::new(),
            networks: Networks::default(),
        };
        let mut networks = Vec::new();
        for part in parts.0 {
            match part {
                ScalarOrMap::Scalar(value) => test.add_value(kind, &value)?,
                ScalarOrMap::Map(written) => {
                    networks.extend(written.cidr.0.iter().cloned());
                    test.add(kind, written)?;
                }
            }
        }
        test.networks = Networks::parse(&networks).at("cidr")?;
        Ok(test)
    }

    fn add_value(&mut self, kind: AttributeType, value: &str) -> Result<(), String> {
        match (kind, value.to_lowercase().as_bytes()) {
            (_, b"") => {
                return Err("an empty value counts as absent; write `{ present: false }`".into());
            }
            (AttributeType::Status, [class @ b'1'..=b'5', b'x', b'x']) => {
                self.prefixes.push(vec![*class]);
            }
            (AttributeType::Address { .. }, _) if parse_address(value.as_bytes()).is_none() => {
                return Err(format!(
                    "`{value}` is not an address; for a range write `{{ cidr: 10.0.0.0/8 }}`"
                ));
            }
            (AttributeType::Status, _) if kind.normalise(value.as_bytes()).is_empty() => {
                return Err(format!(
                    "`{value}` is not an HTTP status such as `401` or `4xx`"
                ));
            }
            (AttributeType::Key, _) => {
                return Err("keys do not belong in a policy; test their `tenant`".into());
            }
            (AttributeType::Path, _) => {
                _ = self
                    .values
                    .insert(path::canonical(&path::segments(value.as_bytes())))
            }
            _ => {
                _ = self
                    .values
                    .insert(kind.normalise(value.as_bytes()).into_owned())
            }
        }
        Ok(())
    }

    fn add(&mut self, kind: AttributeType, written: RawTest) -> Result<(), Problem> {
        let lists = [&written.prefix, &written.regex, &written.cidr].map(|list| !list.0.is_empty());
        if lists.into_iter().filter(|given| *given).count() + usize::from(written.present.is_some())
            != 1
        {
            return Err(Problem::new(
                "give one of `prefix`, `regex`, `cidr` and `present`; for any of several, a list",
            ));
        }
        self.present |= written.present == Some(Flag(true));
        self.absent |= written.present == Some(Flag(false));

        let folded = matches!(
            kind,
            AttributeType::Name | AttributeType::Path | AttributeType::Method
        );
        for prefix in written.prefix.0 {
            match kind {
                // Whole segments, so that `/cart` covers `/cart/7` but not `/cartoon`.
                AttributeType::Path => {
                    let whole = path::canonical(&path::segments(prefix.as_bytes()));
                    self.prefixes
                        .push([whole.strip_suffix(b"/").unwrap_or(&whole), b"/"].concat());
                    self.values.insert(whole);
                }
                AttributeType::Name => self.prefixes.push(fold(prefix.as_bytes()).into_owned()),
                _ => self.prefixes.push(prefix.0.into_bytes()),
            }
        }
        for pattern in written.regex.0 {
            let build = |pattern: &str| {
                RegexBuilder::new(pattern)
                    .case_insensitive(folded)
                    .dot_matches_new_line(true)
                    .build()
            };
            // Alone first: `a)|(b` would slip out of the anchors, and errors should quote what was typed.
            let anchored = build(&pattern).and_then(|_| build(&format!("^(?:{})$", &*pattern)));
            self.patterns
                .push(anchored.map_err(Problem::new).at("regex")?);
        }
        Ok(())
    }

    fn holds(&self, value: Option<&[u8]>) -> bool {
        let Some(value) = value else {
            return self.absent;
        };
        self.present
            || self.values.contains(value)
            || self.prefixes.iter().any(|prefix| value.starts_with(prefix))
            || self
                .patterns
                .iter()
                .any(|pattern| pattern.is_match(&String::from_utf8_lossy(value)))
            || self.networks.contain(value)
    }
}

/// Address ranges, merged and sorted so that a long block list is searched by halves.
#[derive(Debug, Default)]
pub struct Networks(Vec<IpNet>);

impl Networks {
    pub(super) fn parse(ranges: &[Scalar]) -> Result<Self, String> {
        let networks = ranges.iter().map(|range| {
            let single = || parse_address(range.as_bytes()).map(IpNet::from);
            let network = range.trim().parse().ok().or_else(single);
            network.ok_or_else(|| {
                format!(
                    "`{}` is not an address range such as `10.8.0.0/16`",
                    &**range
                )
            })
        });
        let mut networks = IpNet::aggregate(&networks.collect::<Result<_, _>>()?);
        networks.sort();
        Ok(Self(networks))
    }

    pub fn contain(&self, address: &[u8]) -> bool {
        if self.0.is_empty() {
            return false;
        }
        parse_address(address).is_some_and(|address| {
            let after = self
                .0
                .partition_point(|network| network.network() <= address);
            self.0[..after]
                .last()
                .is_some_and(|network| network.contains(&address))
        })
    }
}
