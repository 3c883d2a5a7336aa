//! Reads policy files into typed values, and traces a mistake back to its place in the file.
//!
//! `files` lists the files of a policy, and `source` holds the text of one. `parse` turns that text
//! into trees of `node`s, within the bounds of a `budget`, and each node knows its line and column.
//! `deserialize` reads a node into a Rust type, with the loose forms of `scalar`. Whoever finds a
//! mistake returns a `problem`, which has the keys that lead to it. The tree then gives its
//! position, and it becomes the `error` that users see. `suggest` words the advice for a misspelt
//! name, and `syntax` that for broken YAML.

mod budget;
mod deserialize;
mod error;
mod files;
mod node;
mod parse;
mod problem;
mod scalar;
mod source;
mod suggest;
mod syntax;

pub(crate) use budget::Budget;
pub(crate) use deserialize::deserialize;
pub use error::PolicyError;
pub use files::Files;
pub(crate) use node::{Node, Value};
pub(crate) use problem::At;
pub use problem::Problem;
pub use scalar::Scalar;
pub(crate) use scalar::{Flag, OneOrMany, ScalarOrMap};
pub use source::Source;
pub(crate) use suggest::{near_miss, unknown};
