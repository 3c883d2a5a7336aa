//! Checks a domain as it is written, and compiles it.
//!
//! `raw` has the shape of the file, and `domain` takes the steps in order: `attributes`, `routes`,
//! `limits` and `customers`. Limits use `kinds` for their allowance and `conditions` for their
//! tests, and `names` says what a name may be. `captures` decides which attributes a path supplies.
//!
//! What can never work is an error: `reach` finds limits that no call can meet, and `fit` finds
//! costs that no limit has room for. What can work but is probably a slip is found by `warnings`,
//! and in the spelling of a value by `slips`.

mod attributes;
mod captures;
mod conditions;
mod customers;
mod domain;
mod fit;
mod kinds;
mod limits;
mod names;
mod raw;
mod reach;
mod routes;
mod slips;
mod warnings;

pub(super) use domain::compile;
