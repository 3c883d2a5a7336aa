//! Runs workloads against weir, a no-op gRPC server and any peers, in turns, and prints medians.
//!
//!     cargo bench --bench peers -- --limitador PATH --ratelimit PATH
//!     cargo bench --bench peers -- layered --baseline PATH --no-floor
//!
//! Each `workload` prints a table. A row of it is a `contender` under a `setup`, from which its
//! `policies` and `requests` are made. `load` sends those over gRPC, on `wire`, and `http` sends them
//! over HTTP/1.1. `round` measures one run, and `report` takes the rows in turns and prints them.
//! `envoy`, `interfaces` and `reload` are workloads that need more than a setup.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod contender;
mod envoy;
mod floor;
mod http;
mod interfaces;
mod load;
mod options;
mod policies;
mod reload;
mod report;
mod requests;
mod round;
mod runtime;
mod setup;
#[allow(dead_code, unused_macros)]
#[path = "../../tests/suite/support/mod.rs"]
mod support;
mod wire;
mod workload;

use clap::Parser;

use contender::Contender;
use options::Options;
use round::Round;
use workload::Rows;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let options = &Options::parse();
    if let Some(port) = options.floor {
        return floor::serve(port);
    }
    for &workload in &options.workloads {
        let title = format!("{workload:?} {}", options.with);
        match workload.rows() {
            Rows::Interfaces => interfaces::run(options),
            Rows::Envoy => envoy::run(options),
            Rows::Reload => reload::run(options),
            Rows::Contenders(flags) => {
                let setup = options.setup(flags);
                let contenders = options.contenders(&setup);
                let names: Vec<_> = contenders.iter().map(Contender::name).collect();
                report::table(&title, &names, options.rounds, |row| {
                    Round::over_grpc(&contenders[row], &setup, options.seconds)
                });
            }
            Rows::Setups(flags) => report::table(&title, flags, options.rounds, |row| {
                let setup = options.setup(flags[row]);
                Round::over_grpc(&Contender::Weir, &setup, options.seconds)
            }),
        }
    }
}
