//! A store in this process, for a single replica.
//!
//! `counters` applies operations to the records in `table`, which expires them and bounds their
//! number. `directory` holds the settings and the consumers. `store` joins the two, and keeps what
//! is worth keeping in a `state_file` if there is one. A replica on Redis uses `counters` too, as
//! its fallback.

mod counters;
mod directory;
mod state_file;
mod store;
mod table;

pub use counters::{Counters, DEFAULT_MAX_KEYS};
pub use store::MemoryStore;
