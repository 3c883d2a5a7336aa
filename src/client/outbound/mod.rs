//! Being a good caller of someone else's API, as one of a fleet of workers.
//!
//! `pacer` is the middleware: it waits for a turn under the limits that the fleet shares, sends the
//! request, and decides whether to retry. `retry_after` reads the pause that the API asks for, and
//! `breaker` stops one worker's requests while the API keeps failing.

mod breaker;
mod pacer;
mod retry_after;

pub use pacer::{Pacer, PacerError};
