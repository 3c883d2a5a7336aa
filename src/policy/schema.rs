//! The attributes that a domain reads, numbered so that a call's values fit in a list.

use std::borrow::Cow;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::attribute::AttributeType;

/// An attribute's place in its domain's [`Schema`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AttributeId(pub usize);

// These are the places in `BUILT_IN`.
impl AttributeId {
    pub const ROUTE: Self = Self(0);
    pub const METHOD: Self = Self(1);
    pub const PATH: Self = Self(2);
    pub const COST: Self = Self(3);
    pub const TENANT: Self = Self(4);
    pub const PLAN: Self = Self(5);
    pub const API_KEY: Self = Self(6);
    pub const ADDRESS: Self = Self(7);
    pub const FORWARDED_FOR: Self = Self(8);
    pub const STATUS: Self = Self(9);

    /// Whether every domain has it, because weir itself gives it a meaning.
    pub(super) fn is_built_in(self) -> bool {
        self.0 < BUILT_IN.len()
    }
}

const BUILT_IN: [(&str, AttributeType); 10] = [
    ("route", AttributeType::Exact),
    ("method", AttributeType::Method),
    ("path", AttributeType::Path),
    ("cost", AttributeType::Exact),
    ("tenant", AttributeType::Name),
    ("plan", AttributeType::Name),
    ("api_key", AttributeType::Key),
    ("remote_address", AttributeType::ADDRESS),
    ("forwarded_for", AttributeType::Exact),
    ("status", AttributeType::Status),
];

/// The attribute for login names. It is a `name` by default, in a domain that reads it.
pub(super) const ACCOUNT: &str = "account";

#[derive(Debug)]
pub struct Schema(IndexMap<Vec<u8>, AttributeType, RandomState>);

impl Default for Schema {
    fn default() -> Self {
        let mut schema = Self(IndexMap::default());
        for (name, kind) in BUILT_IN {
            schema.declare(name, kind);
        }
        schema
    }
}

impl Schema {
    pub(super) fn built_in_names() -> impl Iterator<Item = &'static str> {
        BUILT_IN.into_iter().map(|(name, _)| name)
    }

    /// The id of a name. If the name is new, it is added with this type.
    pub(super) fn add(&mut self, name: &str, kind: AttributeType) -> AttributeId {
        match self.id(name.as_bytes()) {
            Some(id) => id,
            None if name == ACCOUNT => self.declare(name, AttributeType::Name),
            None => self.declare(name, kind),
        }
    }

    /// Sets the type of a name, whether or not it is new.
    pub(super) fn declare(&mut self, name: &str, kind: AttributeType) -> AttributeId {
        let (index, _) = self.0.insert_full(name.as_bytes().to_vec(), kind);
        AttributeId(index)
    }

    pub fn id(&self, name: &[u8]) -> Option<AttributeId> {
        self.0.get_index_of(name).map(AttributeId)
    }

    pub fn name(&self, id: AttributeId) -> Cow<'_, str> {
        match self.0.get_index(id.0) {
            Some((name, _)) => String::from_utf8_lossy(name),
            None => Cow::Borrowed(""),
        }
    }

    pub fn kind(&self, id: AttributeId) -> AttributeType {
        match self.0.get_index(id.0) {
            Some((_, kind)) => *kind,
            None => AttributeType::Exact,
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}
