//! `when`, `unless` and the other tests of a call's attributes.

use std::sync::Arc;

use foldhash::HashSet;

use super::address::Networks;
use super::pattern::Pattern;
use super::schema::AttributeId;

/// Alternatives, of which one must hold. An alternative holds if all its tests do.
#[derive(Debug)]
pub struct Conditions {
    pub(super) alternatives: Vec<Vec<Test>>,
}

/// A test of one attribute. It holds if the value is accepted in any of these ways.
#[derive(Debug)]
pub(super) struct Test {
    pub attribute: AttributeId,
    pub accepts_any_value: bool,
    pub accepts_absence: bool,
    /// Normalised, as the values of a call are.
    pub values: HashSet<Vec<u8>>,
    pub prefixes: Vec<Vec<u8>>,
    pub patterns: Vec<Arc<Pattern>>,
    pub networks: Networks,
}

impl Conditions {
    /// `value_of` gives the call's normalised value of an attribute.
    pub fn hold<'v>(&self, value_of: impl Fn(AttributeId) -> Option<&'v [u8]>) -> bool {
        let holds = |test: &Test| test.holds(value_of(test.attribute));
        self.alternatives
            .iter()
            .any(|tests| tests.iter().all(holds))
    }

    /// The attributes that are tested, once for each test.
    pub fn attributes(&self) -> impl Iterator<Item = AttributeId> {
        self.tests().map(|test| test.attribute)
    }

    pub(super) fn tests(&self) -> impl Iterator<Item = &Test> {
        self.alternatives.iter().flatten()
    }
}

impl Test {
    /// A test that accepts nothing yet.
    pub fn new(attribute: AttributeId) -> Self {
        Self {
            attribute,
            accepts_any_value: false,
            accepts_absence: false,
            values: HashSet::default(),
            prefixes: Vec::new(),
            patterns: Vec::new(),
            networks: Networks::default(),
        }
    }

    pub fn holds(&self, value: Option<&[u8]>) -> bool {
        let Some(value) = value else {
            return self.accepts_absence;
        };
        self.accepts_any_value
            || self.values.contains(value)
            || self.prefixes.iter().any(|prefix| value.starts_with(prefix))
            || self.patterns.iter().any(|pattern| pattern.matches(value))
            || self.networks.contain(value)
    }

    /// Whether it can hold for a call that has the attribute.
    pub fn accepts_some_value(&self) -> bool {
        self.accepts_any_value
            || !self.values.is_empty()
            || !self.prefixes.is_empty()
            || !self.patterns.is_empty()
            || !self.networks.ranges().is_empty()
    }
}
