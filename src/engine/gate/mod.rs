//! One limit's part in a check.
//!
//! A [`Gate`] says, in the policy's terms, what a call must pass. `build` makes one, `lower` spells
//! it as charges for the store, and `raise` turns their readings back into a result for the limit.
//! No other code knows which charges a limit has in a check, or in which order.

mod build;
mod lower;
mod raise;

pub use build::{Earning, Gate, callers_fair_counter, in_flight_length};
pub use lower::{LoweredGate, lower_overage, start_block_unless};
