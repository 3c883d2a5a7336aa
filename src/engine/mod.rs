//! Turns a call into charges, and the store's readings into a decision. Everything here is a pure
//! function of its arguments: no I/O, no clock and no protobuf.

mod account;
mod attributes;
mod calendar;
mod caller;
mod decide;
mod decision;
mod events;
mod explain;
mod gate;
mod prepare;
mod request;
mod settle;
mod ticket;
mod who;

pub use account::{Holding, Spent, Usage, holdings, terms};
pub use calendar::Calendar;
pub use decide::{decide, read_statuses, unavailable};
pub use decision::{Cause, Coverage, Decision, LimitStatus, Refusal};
pub use events::{Event, Notice, first_refusal, notices};
pub use explain::{Explanation, explain};
pub use gate::shard_of;
pub use prepare::{LONGEST_REPORTED_TENANT, PendingDecision, prepare, prepare_enforcing_all};
pub use request::{Intent, Invalid, MAX_DESCRIPTORS, MaxWait, Request};
pub use settle::{renewal, report, settlement};
pub use ticket::{Serial, Ticket};
pub use who::Who;

use crate::policy::{Overrides, Policy};
use crate::secret::Secret;
use crate::time::Micros;

/// Everything but the call that a plan depends on.
#[derive(Clone, Copy)]
pub struct Context<'p, 'o> {
    pub policy: &'p Policy,
    pub overrides: &'o Overrides,
    pub secret: Secret,
    pub secret_is_provisional: bool,
    pub now: Micros,
}
