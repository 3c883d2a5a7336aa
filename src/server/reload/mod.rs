//! Keeps a running replica on its latest rules.
//!
//! `origin` waits for the next change, from a management server or from files. `files` reads those
//! that have changed. `settling` says when a change is ready to be read, and `versions` which version
//! of each domain applies afterwards.

mod files;
mod origin;
mod settling;
mod versions;

pub use origin::{EmptyStart, Origin};
pub use versions::Reload;
