//! Logs go to standard error.

use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// `filter` is a level such as `info`, or a `tracing` filter. Operators' changes are always logged.
pub fn start_logging(filter: &str, format: LogFormat) -> io::Result<()> {
    // The library would take a misspelt level for a target, and so log nothing.
    if let Some(word) = filter
        .split(',')
        .find(|part| !part.contains('=') && part.trim().parse::<LevelFilter>().is_err())
    {
        return Err(io::Error::other(format!(
            "--log: `{word}` is not error, warn, info or debug"
        )));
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

/// Transport errors say what happened only at the end of their chain.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
