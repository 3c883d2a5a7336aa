//! Logs go to standard error.

use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;

/// `filter` is a level such as `info`, or a `tracing` filter.
pub fn start_logging(filter: &str) -> io::Result<()> {
    let filter = EnvFilter::try_new(filter).map_err(io::Error::other)?;
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    logs.with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .try_init()
        .map_err(io::Error::other)
}
