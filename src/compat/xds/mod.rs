//! Takes envoyproxy/ratelimit's rules from a management server, over aggregated xDS.
//!
//! `client` speaks the protocol, on a stream that `stream` opens by the `settings`. `resources` turns
//! what the server sends into rules.

mod client;
mod resources;
mod settings;
mod stream;

pub use client::Xds;
pub use settings::XdsSettings;
