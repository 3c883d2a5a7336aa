//! Runs workloads against weir, a no-op gRPC server and any peers, in turns, and prints medians.
//!
//!     cargo bench --bench peers -- --limitador PATH --ratelimit PATH

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod contender;
mod floor;
mod interfaces;
mod load;
#[allow(dead_code)]
#[path = "../../tests/suite/support/process.rs"]
mod process;
mod report;
mod wire;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

use contender::Contender;
use workload::{LimitKind, Workload};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
pub struct Options {
    /// The workloads to run
    #[arg(default_values = ["single", "layered", "serial", "paced", "race", "flood", "finish", "interfaces"])]
    workloads: Vec<Workload>,
    /// The path of a limitador-server binary
    #[arg(long)]
    limitador: Option<PathBuf>,
    /// The path of an envoyproxy/ratelimit binary
    #[arg(long)]
    ratelimit: Option<PathBuf>,
    /// Count in memory instead of in Redis
    #[arg(long)]
    memory: bool,
    /// The kind of weir's limits
    #[arg(long, default_value = "rate")]
    kind: LimitKind,
    #[arg(long, default_value_t = 10_000)]
    tenants: u32,
    #[arg(long, default_value_t = 4)]
    connections: usize,
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    #[arg(long, default_value_t = 5)]
    seconds: u64,
    /// Serve the no-op floor on this port; the benchmark starts itself so
    #[arg(long, hide = true)]
    floor: Option<u16>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let options = Options::parse();
    if let Some(port) = options.floor {
        return floor::serve(port);
    }
    let mut contenders = vec![Contender::Weir, Contender::Floor];
    contenders.extend(options.limitador.clone().map(Contender::Limitador));
    if options.ratelimit.is_some() && !options.memory {
        contenders.extend([options.ratelimit.clone(), None].map(Contender::Ratelimit));
    }

    for &workload in &options.workloads {
        if workload == Workload::Interfaces {
            interfaces::run(&options);
            continue;
        }
        let entered: Vec<_> =
            contenders.iter().filter(|contender| contender.runs(workload)).collect();
        let mut results: Vec<_> =
            entered.iter().map(|contender| (contender.name(), Vec::new())).collect();
        for _ in 0..options.rounds {
            for (contender, (_, rounds)) in entered.iter().zip(&mut results) {
                rounds.push(measure(contender, workload, &options));
            }
        }
        report::print(workload, &results);
    }
}

/// Each round gets a fresh server and a fresh Redis.
fn measure(contender: &Contender, workload: Workload, options: &Options) -> report::Round {
    let running = contender.start(workload, options);
    let calls = workload.calls(contender, options);
    let mut shape = workload.shape(options);
    if workload != Workload::Race {
        load::run(running.port, &calls, load::Shape { time: Duration::from_secs(1), ..shape });
    } else {
        shape.time = Duration::from_secs(60);
    }
    let before = running.cpu_seconds();
    let tally = load::run(running.port, &calls, shape);
    report::Round::new(tally, before, running.cpu_seconds(), running.peak_memory_mib())
}
