//! One compiled limit.

use super::allowance::{Allowance, Kind};
use super::condition::Conditions;
use super::priority::Priority;
use super::quantity::Share;
use super::schema::AttributeId;
use crate::time::Micros;

#[derive(Debug)]
pub struct Limit {
    /// Its place among the domain's limits.
    pub index: usize,
    pub name: String,
    pub mode: LimitMode,
    /// A digest of the domain, the name and `per`. It is part of the key of each of its counters.
    pub fingerprint: [u8; 16],
    /// The attributes whose values each get a count. They are sorted by name, so that reordering
    /// them in the file keeps the counts.
    pub per: Vec<AttributeId>,
    /// Indexes of routes, sorted. Without any, it is for every route.
    pub routes: Vec<usize>,
    pub when: Option<Conditions>,
    pub unless: Option<Conditions>,
    /// Every attribute that decides whether it applies or what it counts.
    pub reads: Vec<AttributeId>,
    pub unit: Unit,
    pub allowance: Allowance,
    /// It guards the service: its figures stay private, and its refusal is shedding.
    pub capacity: bool,
    /// The value of the reason header.
    pub reason: String,

    /// The estimate to take when a call brings none.
    pub reserve: Option<u64>,
    /// Whether a finish corrects the amount. By default it does if the caller supplied it.
    pub settle: Option<bool>,
    /// A call counts only if its finish meets these.
    pub outcome: Option<Conditions>,
    pub max_per_call: Option<u64>,
    /// How long a caller is refused once it has filled the limit.
    pub block_for: Option<Micros>,

    /// The longest that weir holds a call back until its turn.
    pub max_delay: Micros,
    /// The longest that an app may offer to wait for its turn by itself.
    pub max_queue: Micros,
    /// How much of the limit each priority may fill, lowest priority first.
    pub shed: [Share; 4],
    /// The attributes whose values get equal shares.
    pub fair: Vec<AttributeId>,

    /// Shares of a quota from which callers are warned, rising.
    pub soft: Vec<Share>,
    pub earn: Option<Earn>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LimitMode {
    #[default]
    Enforce,
    /// It counts, and records whom it would refuse, but callers never notice it.
    Observe,
}

/// What a limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// The call's cost, which comes from its route unless it brings one.
    Cost,
    /// One for each call.
    Requests,
    /// The number that the call brings in this attribute.
    Attribute(AttributeId),
}

/// An allowance of `each` for every unit that another limit has counted.
#[derive(Clone, Copy, Debug)]
pub struct Earn {
    /// The index of the other limit.
    pub from: usize,
    pub each: u64,
}

impl LimitMode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::Observe => "observe",
        }
    }
}

impl Limit {
    /// Whether it is a `rate` with `fair`, which needs more records than fair slots do.
    pub fn is_fair_rate(&self) -> bool {
        !self.fair.is_empty() && matches!(self.allowance.kind, Kind::Rate { .. })
    }

    pub fn is_observed(&self) -> bool {
        self.mode == LimitMode::Observe
    }

    /// Whether callers may know about it.
    pub fn is_public(&self) -> bool {
        !self.capacity && !self.is_observed()
    }

    pub fn names_route(&self, route: usize) -> bool {
        self.routes.binary_search(&route).is_ok()
    }

    pub fn share_for(&self, priority: Priority) -> Share {
        self.shed[priority as usize]
    }
}
