//! Keeps three replicas on each of a single Redis, a set of sentinels and a cluster under load
//! while faults are injected, and then checks what was recorded.
//!
//!     cargo bench --bench soak -- [--minutes 10] [--seed 1]

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod faults;
mod history;
#[allow(dead_code, unused_macros)]
#[path = "../../tests/suite/support/mod.rs"]
mod support;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use futures_util::future::join_all;

use faults::Setup;
use history::{History, POLICY};
use support::client::Client;
use support::process::Weir;

#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 10.0)]
    minutes: f64,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    let options = Options::parse();
    let setups = [
        Setup::single().await,
        Setup::sentinels().await,
        Setup::cluster().await,
    ];
    let verdicts = join_all(setups.map(|setup| soak(setup, &options))).await;
    if verdicts.contains(&false) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}

async fn soak(mut setup: Setup, options: &Options) -> bool {
    let flags = setup.flags();
    let flags: Vec<&str> = flags
        .iter()
        .map(String::as_str)
        .chain(["--max-keys=20000", "--workers=1"])
        .collect();
    let replicas = [(); 3].map(|()| Weir::start(POLICY, &flags));
    let clients = replicas.each_ref().map(Client::of);
    for client in &clients {
        support::within(10, "the replicas see each other", async || {
            client.metric("weir_replicas").await == 3.0
        })
        .await;
    }
    let started = Instant::now();
    let length = Duration::from_secs_f64(options.minutes * 60.0);
    let load = tokio::spawn(History::record(clients.clone(), started + length));

    let mut random = fastrand::Rng::with_seed(options.seed);
    let mut faults = Vec::new();
    let mut memory = Vec::new();
    while started.elapsed() + Duration::from_secs(15) < length {
        tokio::time::sleep(Duration::from_millis(random.u64(3_000..8_000))).await;
        faults.push(setup.inject(&mut random).await);
        memory.push(
            replicas
                .iter()
                .map(|replica| replica.process.memory_mib("RssAnon"))
                .fold(0.0, f64::max),
        );
    }
    let history = load.await.unwrap();
    // The replicas need time to reconcile what they decided during the last fault.
    tokio::time::sleep(Duration::from_secs(5)).await;
    history
        .judge(setup.name(), &clients[0], &faults, &memory)
        .await
}
