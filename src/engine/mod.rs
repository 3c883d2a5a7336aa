//! Turns a call into an operation for the store, and the store's outcome into a decision.
//! Everything here is a pure function of its arguments: no I/O, no clock and no protobuf.
//!
//! A check goes through these steps:
//!
//! | Step | File | Gives |
//! |---|---|---|
//! | Read the call | `request`, `attributes` | Each attribute in its one spelling |
//! | Identify the caller | `caller` | The tenant, the plan, the route and the priority |
//! | Find what it asks of each limit | `demand` | An amount, or why the limit does not apply |
//! | Name the limit's counter | `keys` | A key and a meter |
//! | Build a gate, and lower it | `gate`, `fair` | Charges |
//! | *The limiter takes the operation to the store* | | An outcome |
//! | Raise each gate's readings | `gate` | A status, and a refusal or a delay |
//! | Decide | `pending` | A `decision` |
//!
//! `prepare` runs the steps up to the store. An allowed call may get a `ticket`, from which
//! `settle` prepares its finish. Finishes, charges and refunds change counts through `amendment`.
//! The other files serve operators: `usage`, `terms`, `explain`, `events` and `utilisation`.
//!
//! # Adding a kind of limit
//!
//! Add a variant to [`Kind`](crate::policy::Kind), last, since tickets hold it. Add its key to the
//! list of kinds in `policy/compile/kinds.rs`, and there too say which other keys go with it. The
//! compiler then points at each remaining choice. In `keys`, give the kind a shape of its own and
//! pick its meter. If "the amount must fit under a ceiling" describes it, it needs no new gate, and
//! nothing in the store.

mod amendment;
mod attributes;
mod calendar;
mod caller;
mod caller_id;
mod context;
mod decision;
mod demand;
mod events;
mod explain;
mod fair;
mod gate;
mod keys;
mod pending;
mod prepare;
mod proxies;
mod refusal;
mod request;
mod settle;
mod status;
mod terms;
mod ticket;
mod usage;
mod utilisation;

pub use calendar::Calendar;
pub use caller_id::{CallerId, LONGEST_REPORTED_TENANT};
pub use context::Context;
pub use decision::{Coverage, Decision};
pub use events::{Announcement, Event, FirstRefusalMark, Notice, notices};
pub use explain::{Explanation, explain};
pub use keys::shard_of;
pub use pending::PendingDecision;
pub use prepare::{prepare, prepare_enforcing_all};
pub use refusal::{Cause, Refusal};
pub use request::{Intent, Invalid, MAX_DESCRIPTORS, MaxWait, Request};
pub use settle::{PendingSettlement, prepare_finish, prepare_renewal};
pub use status::LimitStatus;
pub use terms::{Terms, terms};
pub use ticket::{Serial, Ticket};
pub use usage::{Usage, UsageCounter, UseInPeriod, find_counters};
pub use utilisation::utilisation_report;
