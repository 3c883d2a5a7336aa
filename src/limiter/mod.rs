//! The one path from a call, through the engine and the store, to its decision.
//!
//! The engine is pure and the store knows no policy, so this is where the two meet, and where
//! metrics are counted. Every interface calls a [`Limiter`], whose methods are spread by job:
//!
//! | File | Job |
//! |---|---|
//! | `instance` | The type itself: one policy on one store |
//! | `check`, `hold` | Decide a call, and for a gateway wait out its delay |
//! | `finish` | Finishes, renewals, charges, refunds and reports |
//! | `sync`, `activity` | Background work: settings, events, and who has been calling |
//!
//! Each worker thread has a limiter of its own. What they share is the [`Replica`].

mod activity;
mod check;
mod failure;
mod finish;
mod hold;
mod instance;
mod replica;
mod sync;

pub use failure::Failure;
pub use finish::Finished;
pub use instance::{Deadline, Limiter};
pub use replica::{DEFAULT_MAX_HELD, Replica};
pub use sync::SYNC_PERIOD;
