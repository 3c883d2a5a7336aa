//! Changes a large policy while calls arrive, and times the reload and the slowest call.

use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::contender::Contender;
use crate::options::Options;
use crate::setup::Setup;
use crate::support::process::write;
use crate::{load, policies};

pub fn run(options: &Options) {
    let setup =
        options.setup("--limits 2 --rules route --routes 10000 --pace 10000 --in-flight 4000");
    let requests = Contender::Weir.requests(&setup);
    let running = Contender::Weir.start(&setup);
    let port = running.server.grpc;
    let process = &running.server.process;
    let load = || {
        load::run(
            port,
            &mut requests.iter().cycle(),
            setup.load(options.seconds),
        )
    };
    let slowest = |tally: load::Tally| tally.latencies.into_iter().max().unwrap().as_millis();
    load();
    println!(
        "\n| Reload | ms until it applies | slowest call, ms | without a reload |\n|---|---|---|---|"
    );
    for round in 1..=options.rounds.get() {
        let changed = policies::weir(&Setup {
            allowed: setup.allowed - round as u32,
            ..setup.clone()
        });
        let (took, during) = thread::scope(|scope| {
            let during = scope.spawn(load);
            thread::sleep(Duration::from_millis(200));
            write(process.folder.path(), "policy.yaml", &changed);
            let started = Instant::now();
            process.signal(Signal::HUP);
            while process.output().matches("a new policy applies").count() < round {
                assert!(
                    started.elapsed().as_secs() < 60,
                    "no reload:\n{}",
                    process.output()
                );
                thread::sleep(Duration::from_millis(5));
            }
            (started.elapsed().as_millis(), during.join().unwrap())
        });
        println!(
            "| {round} | {took} | {} | {} |",
            slowest(during),
            slowest(load())
        );
    }
}
