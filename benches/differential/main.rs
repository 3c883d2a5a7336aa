//! Sends the same generated calls to weir and to envoyproxy/ratelimit, each on the same generated
//! configs and its own Redis, and compares every field of every answer, and then their metrics.
//!
//!     cargo bench --bench differential -- PATH [--runs 25] [--seed 1]

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod generate;
#[allow(dead_code, unused_macros)]
#[path = "../../tests/suite/support/mod.rs"]
mod support;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use fastrand::Rng;
use weir::proto::envoy::service::ratelimit::v3::RateLimitRequest;
use weir::proto::envoy::service::ratelimit::v3::rate_limit_service_client::RateLimitServiceClient;
use weir::time::{Clock, SECOND};

use support::client::{Answer, Client};
use support::process::{Ratelimit, Redis};

const CONFIGS_IN_A_RUN: usize = 20;
const CALLS_TO_A_CONFIG: usize = 200;

#[derive(Parser)]
struct Options {
    /// The path of an envoyproxy/ratelimit binary
    ratelimit: Option<PathBuf>,
    /// Each has its own settings and 20 configs, with 200 calls to each
    #[arg(long, default_value_t = 25)]
    runs: u64,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Debug, Default)]
struct Tally {
    configs: usize,
    calls: usize,
    refused: usize,
    failed: usize,
    series: usize,
    differences: usize,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    let mut tally = Tally::default();
    let peer = options
        .ratelimit
        .expect("give the path of an envoyproxy/ratelimit binary");
    for run in 0..options.runs {
        compare(
            &peer,
            &mut Rng::with_seed(options.seed << 32 | run),
            &mut tally,
        )
        .await;
    }
    println!("{tally:?}");
    if tally.differences == 0 && tally.refused > 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

async fn compare(peer: &std::path::Path, random: &mut Rng, tally: &mut Tally) {
    let variables = generate::variables(random);
    let configs: Vec<_> = (0..CONFIGS_IN_A_RUN)
        .map(|number| generate::Config::new(format!("d{number}"), random))
        .collect();
    let files: Vec<_> = configs
        .iter()
        .map(|config| (&*config.domain, &*config.text))
        .collect();
    let redises = [Redis::start(), Redis::start()];
    let servers = [(None, 0), (Some(peer), 1)]
        .map(|(program, side)| Ratelimit::start(program, redises[side].port, &files, &variables));
    let clients = servers.each_ref().map(|server| Client::of(&server.weir));

    for config in &configs {
        tally.configs += 1;
        for _ in 0..CALLS_TO_A_CONFIG {
            // Both must see the call in the same second.
            let left = SECOND - Clock::system().now().as_micros() % SECOND;
            if left < 100_000 {
                tokio::time::sleep(Duration::from_micros(left + 2_000)).await;
            }
            let call = config.call(random);
            let as_json = random.u8(..10) == 0;
            let (ours, theirs) = tokio::join!(
                ask(&clients[0], &call, as_json),
                ask(&clients[1], &call, as_json)
            );
            tally.calls += 1;
            tally.refused += usize::from(theirs.contains("OverLimit") || theirs.starts_with("429"));
            tally.failed += usize::from(theirs.starts_with("Unknown") || theirs.starts_with("400"));
            if ours != theirs {
                tally.differences += 1;
                println!(
                    "{variables:?}\n{}{call:?}\nweir:      {ours}\nratelimit: {theirs}\n",
                    config.text
                );
            }
        }
    }

    tokio::time::sleep(Duration::from_millis(500)).await;
    let ours = series(&clients[0], servers[0].prometheus).await;
    let theirs = series(&clients[1], servers[1].prometheus).await;
    tally.series += theirs.len();
    for line in ours.symmetric_difference(&theirs) {
        tally.differences += 1;
        let side = if ours.contains(line) {
            "weir"
        } else {
            "ratelimit"
        };
        println!("only {side}: {line}");
    }
}

/// Returns the answer as text. Spaces are evened out, because Go's text form of a message has one or
/// two at random.
async fn ask(client: &Client, call: &RateLimitRequest, as_json: bool) -> String {
    let answer = if as_json {
        let answer = client.post("/json", generate::json(call)).await;
        // The two word their complaints differently.
        let body = if answer.status == 400 {
            Default::default()
        } else {
            answer.body
        };
        format!("{} {body}", answer.status)
    } else {
        match RateLimitServiceClient::new(client.channel.clone())
            .should_rate_limit(call.clone())
            .await
        {
            Ok(response) => serde_json::json!(response.into_inner()).to_string(),
            Err(status) => format!("{:?} {}", status.code(), status.message()),
        }
    };
    answer.replace("  ", " ")
}

/// The counters of the rules. Those of limits that calls bring differ on purpose.
async fn series(client: &Client, port: u16) -> BTreeSet<String> {
    let metrics = Answer::to(client.http.get(format!("http://127.0.0.1:{port}/metrics")))
        .await
        .text;
    let is_compared = |line: &&str| {
        line.starts_with("ratelimit_service_rate_limit_")
            && line.contains("{domain=")
            && !line.ends_with(" 0")
            && !line.contains("key1=\"o")
    };
    metrics
        .lines()
        .filter(is_compared)
        .map(|line| line.replace(",key2=\"\"", ""))
        .collect()
}
