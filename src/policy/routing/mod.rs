//! Finds the route of a method and a path.

pub(super) mod path;
pub(super) mod router;
