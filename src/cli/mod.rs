//! The `weir` command.

mod admin;
mod check;
mod describe;
mod explain;
mod init;
mod ratelimit;
mod replay;
mod serve;
mod store;
mod target;
mod test;

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Parser, Subcommand};
use serde_json::{Map, Value};

use crate::compat::environment;
use crate::limiter::{Limiter, Replica};
use crate::policy::{Domain, Policy};
use crate::secret::Secret;
use crate::store::{DEFAULT_MAX_KEYS, MemoryStore};
use crate::time::Clock;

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
    let arguments = ["weir".into(), "serve".into()]
        .into_iter()
        .chain(environment::flags()?);
    dispatch(
        Cli::try_parse_from(arguments)?.command,
        &environment::needless(),
    )
}

fn dispatch(command: Command, ignored: &[String]) -> Outcome {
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

fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(command)
}

const NO_OWN_DOMAIN: &str = "this needs a domain in weir's own dialect";

/// `option` is how the user would choose one.
fn only_domain(names: Vec<String>, option: &str) -> Result<String, String> {
    match &names[..] {
        [] => Err(NO_OWN_DOMAIN.into()),
        [only] => Ok(only.clone()),
        _ => Err(format!("choose one of the domains {names:?} with {option}")),
    }
}

fn chosen_domain<'p>(
    policy: &'p Policy,
    name: Option<&str>,
    option: &str,
) -> Result<&'p Domain, String> {
    let only = || {
        only_domain(
            policy.domains().map(|domain| domain.name.clone()).collect(),
            option,
        )
    };
    policy.find_domain(&name.map_or_else(only, |name| Ok(name.into()))?)
}

/// With empty counts, and nothing set at run time.
async fn offline_limiter(policy: Arc<Policy>, clock: Clock) -> Result<Limiter, Box<dyn Error>> {
    let store = MemoryStore::new(Secret::random()?, clock, DEFAULT_MAX_KEYS);
    let limiter = Limiter::new(policy, Arc::new(store), Arc::new(Replica::new(0)?));
    limiter.follow_settings().await?;
    Ok(limiter)
}

/// A bare port stays on loopback.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    if let Ok(port) = text.parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let found = text
        .to_socket_addrs()
        .ok()
        .and_then(|mut addresses| addresses.next());
    found.ok_or("expected a port, or an address such as 0.0.0.0:8081")
}

fn attribute(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("expected KEY=VALUE")
}

fn as_object(attributes: Vec<(String, String)>) -> Result<Map<String, Value>, String> {
    let mut object = Map::new();
    for (key, value) in attributes {
        if object
            .insert(key.clone(), value.clone().into())
            .is_some_and(|other| other != value)
        {
            return Err(format!("`{key}` has two different values"));
        }
    }
    Ok(object)
}
