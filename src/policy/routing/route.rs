//! A named group of requests, and the terms that its calls get.

use serde::Deserialize;

use crate::policy::priority::Priority;

#[derive(Debug)]
pub struct Route {
    /// Its place among the domain's routes, counted from 1. `other` is 0.
    pub index: usize,
    pub name: String,
    pub cost: u64,
    pub on_failure: OnFailure,
    pub priority: Priority,
}

impl Route {
    /// The name of the route of calls that match no other.
    pub const OTHER: &str = "other";
    pub const OTHER_INDEX: usize = 0;
}

/// What happens to a call when the store cannot be asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnFailure {
    #[default]
    Allow,
    Deny,
}

impl OnFailure {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
        }
    }
}
