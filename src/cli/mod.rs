//! The `weir` command.

mod admin;
mod check;
mod ratelimit;
mod serve;
mod store;

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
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
        /// Let several envoyproxy/ratelimit files add to one domain
        #[arg(long, env = "WEIR_MERGE_DOMAINS")]
        merge_domains: bool,
    },
    #[command(flatten)]
    Admin(admin::Command),
}

pub fn run() -> ExitCode {
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let outcome = if program.ends_with("ratelimit") {
        run_as_ratelimit()
    } else {
        dispatch(Cli::parse().command, &[])
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run_as_ratelimit() -> Outcome {
    let arguments = ["weir".into(), "serve".into()].into_iter().chain(ratelimit::flags()?);
    dispatch(Cli::try_parse_from(arguments)?.command, &ratelimit::needless())
}

fn dispatch(command: Command, ignored: &[String]) -> Outcome {
    match command {
        Command::Serve(options) => block_on(serve::run(*options, ignored)),
        Command::Check { path, merge_domains } => check::run(&path, merge_domains),
        Command::Admin(command) => block_on(admin::run(command)),
    }
}

fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

/// A bare port stays on loopback.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    if let Ok(port) = text.parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let found = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    found.ok_or("expected a port, or an address such as 0.0.0.0:8081")
}

fn attribute(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("expected KEY=VALUE")
}
