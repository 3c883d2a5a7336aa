//! Runs workloads against weir, a no-op gRPC server and any peers, in turns, and prints medians.
//!
//!     cargo bench --bench peers -- --limitador PATH --ratelimit PATH

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod calls;
mod contender;
mod envoy;
mod floor;
mod http;
mod interfaces;
mod load;
mod policies;
mod reload;
mod report;
mod setup;
#[allow(dead_code, unused_macros)]
#[path = "../../tests/suite/support/mod.rs"]
mod support;
mod wire;
mod workload;

use std::path::PathBuf;

use clap::Parser;

use contender::Contender;
use report::Round;
use setup::Setup;
use workload::Workload;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
pub struct Options {
    /// The workloads to run
    #[arg(default_values = ["single", "layered", "memory", "serial", "paced", "race", "flood"])]
    workloads: Vec<Workload>,
    /// The path of a limitador-server binary
    #[arg(long)]
    limitador: Option<PathBuf>,
    /// The path of an envoyproxy/ratelimit binary
    #[arg(long)]
    ratelimit: Option<PathBuf>,
    /// Changes every row, as in `--with='--store cluster'`. `--with=--help` lists the flags
    #[arg(long, default_value = "", allow_hyphen_values = true)]
    with: String,
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    #[arg(long, default_value_t = 3)]
    seconds: u64,
    /// Serve the no-op floor on this port; the benchmark starts itself so
    #[arg(long, hide = true)]
    floor: Option<u16>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn setup(&self, flags: &str) -> Setup {
        Setup::of(&[flags, &self.with])
    }

    fn contenders(&self) -> Vec<Contender> {
        let mut contenders = vec![Contender::Weir, Contender::Floor];
        contenders.extend(self.limitador.clone().map(Contender::Limitador));
        if self.ratelimit.is_some() {
            contenders.extend([self.ratelimit.clone(), None].map(Contender::Ratelimit));
        }
        contenders
    }
}

fn main() {
    let options = &Options::parse();
    if let Some(port) = options.floor {
        return floor::serve(port);
    }
    for &workload in &options.workloads {
        let title = format!("{workload:?} {}", options.with);
        match (workload, workload.shared_flags()) {
            (Workload::Interfaces, _) => interfaces::run(options),
            (Workload::Envoy, _) => envoy::run(options),
            (Workload::Reload, _) => reload::run(options),
            (_, Some(flags)) => {
                let (setup, mut entered) = (options.setup(flags), options.contenders());
                entered.retain(|contender| contender.runs(&setup));
                let names: Vec<_> = entered.iter().map(Contender::name).collect();
                report::table(&title, &names, options, |row| {
                    measure(&entered[row], &setup, options)
                });
            }
            (_, None) => {
                let rows = workload.variations();
                report::table(&title, rows, options, |row| {
                    measure(&Contender::Weir, &options.setup(rows[row]), options)
                });
            }
        }
    }
}

/// Each round gets a fresh server and a fresh Redis.
fn measure(contender: &Contender, setup: &Setup, options: &Options) -> Round {
    let (calls, running) = (contender.calls(setup), contender.start(setup));
    // The run goes on where the warm-up left off, or it would only meet keys that exist.
    let calls = std::cell::RefCell::new(calls.iter().cycle());
    Round::of(&running, setup, options, |shape| {
        load::run(running.server.grpc, &mut *calls.borrow_mut(), shape)
    })
}

#[tokio::main(flavor = "current_thread")]
async fn block_on<T>(work: impl Future<Output = T>) -> T {
    work.await
}
