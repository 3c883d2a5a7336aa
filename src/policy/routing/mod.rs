//! Finds the route of a method and a path.
//!
//! `route` is what a route says about its calls. `template` reads a route's `match`, whose methods
//! `method` checks. `router` is the tree that holds all of a domain's templates. `path` reads a
//! request's path in the ways that servers do, so that no spelling of it escapes its route.

pub(super) mod method;
pub(super) mod path;
mod route;
mod router;
mod template;

pub use route::{OnFailure, Route};
pub(super) use router::{RouteMatch, Router};
pub(super) use template::{Template, refuse_foreign_syntax};
