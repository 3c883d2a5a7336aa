//! The `weir` command.
//!
//! `command` parses the command line and runs a subcommand, each of which has a file of its name.
//! Those that change or show a running weir are all in `admin`, and reach it through `admin_client`.
//! The rest is shared: `arguments` parses values that several subcommands take, `domain` picks the
//! domain that the user means, `offline` makes a limiter that needs no server, and `store` has the
//! flags that choose where counts are kept.

mod admin;
mod admin_client;
mod arguments;
mod check;
mod command;
mod describe;
mod domain;
mod explain;
mod init;
mod offline;
mod ratelimit;
mod replay;
mod result;
mod serve;
mod store;
mod test;

pub use command::run;
