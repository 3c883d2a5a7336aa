//! Under the name `ratelimit`, weir reads envoyproxy/ratelimit's environment. This module turns it
//! into the flags of `weir serve`, so that the rest of weir has one way of being set up.
//!
//! `variables` reads the environment, `flags` collects the result, and `translate` says which
//! variable becomes which flag. `redis` does that for the many forms of Redis's address.

mod flags;
mod redis;
mod translate;
mod variables;

pub use translate::{flags, ignored};
pub use variables::Variables;
