//! Parses the command line, and runs the subcommand that it names.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use super::result::CommandResult;
use super::{admin, check, describe, explain, init, replay, serve, test};
use crate::compat::environment;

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
    Check(check::Options),
    /// Write a starter policy, and the schema for your editor
    Init {
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Show which limits apply to a call and why, free of charge
    Explain(explain::Options),
    /// Run files of calls and expected decisions, on a moved clock
    Test {
        /// Test files, or folders of them
        #[arg(required = true)]
        paths: Vec<PathBuf>,
    },
    /// Run access logs through a policy, and get advice on its figures
    Replay(replay::Options),
    /// Print a policy's public limits as Markdown
    Describe {
        /// A policy file, or a folder of them
        path: PathBuf,
    },
    #[command(flatten)]
    Admin(admin::Command),
}

pub fn run() -> ExitCode {
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let result = if program.ends_with("ratelimit") {
        run_as_ratelimit()
    } else {
        dispatch(Cli::parse().command, &[])
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run_as_ratelimit() -> CommandResult {
    let variables = environment::Variables::of_process();
    let arguments = ["weir".into(), "serve".into()]
        .into_iter()
        .chain(environment::flags(&variables)?);
    dispatch(
        Cli::try_parse_from(arguments)?.command,
        &environment::ignored(&variables),
    )
}

fn dispatch(command: Command, ignored: &[String]) -> CommandResult {
    match command {
        Command::Serve(options) => block_on(serve::run(*options, ignored)),
        Command::Check(options) => check::run(options),
        Command::Init { folder } => init::run(&folder),
        Command::Explain(options) => block_on(explain::run(options)),
        Command::Test { paths } => block_on(test::run(&paths)),
        Command::Replay(options) => replay::run(options),
        Command::Describe { path } => describe::run(&path),
        Command::Admin(command) => block_on(admin::run(command)),
    }
}

fn block_on(command: impl Future<Output = CommandResult>) -> CommandResult {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(command)
}
