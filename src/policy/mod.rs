//! Reads policy files, checks them, and compiles them into what the engine asks about each call.
//!
//! A file becomes a [`Policy`] in three steps. `read` parses its YAML, `documents` finds the domains
//! in that, and `compile` checks each one and builds a [`Domain`]. `domains` holds them all.
//!
//! The other files are the parts of a domain:
//!
//! | Question | Files |
//! |---|---|
//! | What does a call bring? | `schema` numbers the attributes. `attribute`, `spelling` and `address` give each value one spelling |
//! | Which route is it? | `routing`, `priority` |
//! | Which limits apply? | `limit`, `condition`, `pattern`. `shortlist` and `prefixes` find them quickly |
//! | How much do they allow? | `allowance`, `adjustment`, `quantity`, `period` |
//! | Who has other terms? | `tenant` for those in the file, and `overrides` for those set at run time |
//! | How is it answered? | `headers` |
//!
//! Nothing here counts calls or reads a clock.

mod address;
mod adjustment;
mod allowance;
mod attribute;
mod compile;
mod condition;
mod documents;
mod domain;
mod domains;
mod headers;
mod limit;
mod overrides;
mod pattern;
mod period;
mod prefixes;
mod priority;
mod quantity;
mod read;
mod routing;
mod schema;
mod shortlist;
mod spelling;
mod tenant;
#[cfg(test)]
mod tests;

pub use address::parse_address;
pub use adjustment::Adjustment;
pub use allowance::{Allowance, Kind, WindowStyle};
pub use attribute::AttributeType;
pub use condition::Conditions;
pub use documents::{Dialect, Document, for_each_domain};
pub use domain::Domain;
pub use domains::{LoadOptions, Policy};
pub use headers::{HeaderStyle, IetfDraft};
pub use limit::{Limit, LimitMode, Unit};
pub use overrides::{Expiring, Override, Overrides, Subject, Subscription};
pub use period::{Cycle, Span};
#[cfg(feature = "server")]
pub(crate) use prefixes::Prefixes;
pub use priority::Priority;
pub use quantity::{Count, Share};
#[cfg(feature = "server")]
pub(crate) use read::{At, Flag, Scalar, ScalarOrMap, unknown};
pub use read::{Files, PolicyError, Problem, Source};
pub use routing::{OnFailure, Route};
pub use schema::{AttributeId, Schema};
pub use tenant::{ApiKey, KeyDigest, Plan, Tenant, Zone};
