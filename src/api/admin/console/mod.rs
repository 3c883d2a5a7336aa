//! The console, whose pages show what weir is doing and change nothing.
//!
//! `live`, `policy` and `ask` each fill one page, and `frame` puts the navigation and any alarms
//! around them. Their tables and layout come from `crate::console`, which escapes all text.

mod ask;
mod frame;
mod live;
mod policy;

pub(super) use ask::{ask_page, blank_ask_page};
pub(super) use live::live_page;
pub(super) use policy::policy_page;
