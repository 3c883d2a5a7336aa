//! A running replica: its ports, its worker threads and what it does in the background.
//!
//! `lifecycle` starts and stops everything, from the `settings` and on a `backend`. A connection is
//! accepted in `listen`, on one of the ports in `port`, and handed to a thread in `worker`. There
//! `connection` serves it, with the help of `tls`, `http2` and `unvectored`. The main thread runs the
//! rest: `readiness` answers for the probes, `background` exchanges settings and events with the
//! store, and `reload` follows the policy's files, whose changes `fingerprint` notices.

mod backend;
mod background;
mod connection;
mod fingerprint;
mod http2;
mod lifecycle;
mod listen;
mod port;
mod readiness;
mod reload;
mod settings;
mod tls;
mod unvectored;
mod worker;

pub use backend::Backend;
pub use lifecycle::Server;
pub use port::{Addresses, Port};
pub(crate) use reload::{EmptyStart, Origin};
pub(crate) use settings::DEFAULT_MAX_CONNECTIONS;
pub use settings::Settings;
pub use tls::TlsSettings;
