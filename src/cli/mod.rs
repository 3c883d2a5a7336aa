//! The `weir` command.

mod check;
mod serve;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

type Outcome = Result<(), Box<dyn Error>>;

/// A rate-limit decision service for Envoy, other gateways and apps.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Answer rate-limit calls
    Serve(Box<serve::Options>),
    /// Check a policy without serving it
    Check {
        /// A policy file, or a folder of them
        path: PathBuf,
    },
}

pub fn run() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(options) => block_on(serve::run(*options)),
        Command::Check { path } => check::run(&path),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}
