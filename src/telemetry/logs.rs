//! Sets up logging, which goes to standard error.

use std::error::Error;
use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// `filter` is a level such as `info`, or a `tracing` filter. Operators' changes are logged at any
/// level, under the target `audit`.
pub fn start_logging(filter: &str, format: LogFormat) -> io::Result<()> {
    // `tracing` would take a misspelt level for the name of a target, and then log nothing else.
    for directive in filter.split(',') {
        if !directive.contains('=') && directive.trim().parse::<LevelFilter>().is_err() {
            return Err(io::Error::other(format!(
                "--log: `{directive}` is not error, warn, info or debug"
            )));
        }
    }
    let filter = EnvFilter::try_new(format!("audit=info,{filter}")).map_err(io::Error::other)?;
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr);
    let started = match format {
        LogFormat::Text => logs
            .with_target(false)
            .with_ansi(io::stderr().is_terminal())
            .try_init(),
        LogFormat::Json => logs.json().flatten_event(true).try_init(),
    };
    started.map_err(io::Error::other)
}

/// The innermost error's message. An HTTP or gRPC client's own says little more than that it failed.
pub fn root_cause(error: &dyn Error) -> String {
    match error.source() {
        Some(source) => root_cause(source),
        None => error.to_string(),
    }
}
