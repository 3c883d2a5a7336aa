//! The layered workload through each of weir's interfaces.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rustix::event::{PollFd, PollFlags, poll};
use weir::client::{Call, Client};
use weir::policy::Policy;
use weir::store::{DEFAULT_MAX_KEYS, RedisConfig};

use crate::Options;
use crate::contender::{Contender, weir_policy};
use crate::load::{self, Shape, Tally};
use crate::report::{self, Round};
use crate::workload::{ROUTES, Workload};

/// HTTP/1.1 has one call in flight on each connection, so gRPC is also measured that way.
const IN_FLIGHT: usize = 128;
const NAMES: [&str; 7] = [
    "gRPC, 128 connections",
    "/v1/check",
    "/json",
    "forward-auth",
    "gRPC, 4 connections",
    "Rust client",
    "embedded",
];

pub fn run(options: &Options) {
    let mut results = NAMES.map(|name| (name, Vec::new()));
    for _ in 0..options.rounds {
        results.iter_mut().for_each(|(name, rounds)| rounds.push(measure(name, options)));
    }
    report::print(Workload::Interfaces, &results);
}

fn measure(name: &str, options: &Options) -> Round {
    let running = Contender::Weir.start(Workload::Layered, options);
    let mut random = fastrand::Rng::with_seed(1);
    let callers: Vec<_> = (0..1 << 18)
        .map(|_| {
            (format!("t{}", random.u32(..options.tenants)), format!("r{}", random.u32(..ROUTES)))
        })
        .collect();
    let post = |path: &str, body: String| {
        format!(
            "POST {path} HTTP/1.1\r\nhost: weir\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
    };
    let requests = callers.iter().map(|(tenant, route)| match name {
        "/v1/check" => post(name, format!(r#"{{"domain":"api","attributes":{{"tenant":"{tenant}","route":"{route}"}}}}"#)),
        "/json" => post(name, format!(r#"{{"domain":"api","descriptors":[{{"entries":[{{"key":"tenant","value":"{tenant}"}},{{"key":"route","value":"{route}"}}]}}]}}"#)),
        _ => format!("GET /v1/auth/api HTTP/1.1\r\nhost: weir\r\nx-forwarded-method: GET\r\nx-forwarded-uri: /{route}\r\nx-forwarded-for: 192.0.2.1\r\nx-tenant: {tenant}\r\n\r\n"),
    });
    let (requests, calls) =
        (requests.collect::<Vec<_>>(), Workload::Layered.calls(&Contender::Weir, options));
    let load = |time: Duration| {
        let shape = Shape { time, ..Workload::Layered.shape(options) };
        match name {
            "gRPC, 128 connections" => load::run(
                running.port,
                &calls,
                Shape { connections: IN_FLIGHT, in_flight: 1, ..shape },
            ),
            "gRPC, 4 connections" => load::run(running.port, &calls, shape),
            "Rust client" => from_rust(
                async || {
                    Client::connect(&format!("http://127.0.0.1:{}", running.port), "api").unwrap()
                },
                &callers,
                time,
            ),
            "embedded" => {
                let redis = running
                    .redis_url()
                    .map(|url| RedisConfig::new(&url, DEFAULT_MAX_KEYS).unwrap());
                let policy = Policy::parse(&weir_policy(Workload::Layered, options.kind)).unwrap();
                from_rust(
                    async || Client::embedded(policy, "api", redis).await.unwrap(),
                    &callers,
                    time,
                )
            }
            _ => over_http(running.http_port, &requests, time),
        }
    };
    load(Duration::from_secs(1));
    let before = running.cpu_seconds();
    let tally = load(Duration::from_secs(options.seconds));
    Round::new(tally, before, running.cpu_seconds(), running.peak_memory_mib())
}

#[tokio::main(flavor = "current_thread")]
async fn from_rust(
    client: impl AsyncFnOnce() -> Client,
    callers: &[(String, String)],
    time: Duration,
) -> Tally {
    let (client, started) = (client().await, Instant::now());
    let caller = async |first: usize| {
        let mut outcomes = Vec::new();
        for (tenant, route) in callers
            .iter()
            .cycle()
            .skip(first)
            .step_by(IN_FLIGHT + 1)
            .take_while(|_| started.elapsed() < time)
        {
            let began = Instant::now();
            let permit =
                client.check(Call::new().with("tenant", tenant).with("route", route)).await;
            outcomes
                .push((permit.is_ok_and(|permit| !permit.headers().is_empty()), began.elapsed()));
        }
        outcomes
    };
    let outcomes: Vec<_> = join_all((0..IN_FLIGHT).map(caller)).await.concat();
    let passed = outcomes.iter().filter(|(passed, _)| *passed).count() as u64;
    Tally {
        passed,
        failed: outcomes.len() as u64 - passed,
        latencies: outcomes.into_iter().map(|(_, took)| took).collect(),
        elapsed: started.elapsed(),
    }
}

/// Each response comes in one piece, as loopback delivers a small write.
fn over_http(port: u16, requests: &[String], time: Duration) -> Tally {
    let (mut requests, mut tally, mut response, started) =
        (requests.iter().cycle(), Tally::default(), [0; 4096], Instant::now());
    let mut send = |mut socket: &TcpStream| {
        socket.write_all(requests.next().unwrap().as_bytes()).unwrap();
        Instant::now()
    };
    let sockets: Vec<_> =
        (0..IN_FLIGHT).map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap()).collect();
    let mut sent: Vec<_> = sockets.iter().map(&mut send).collect();
    let mut watched: Vec<_> =
        sockets.iter().map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
    while started.elapsed() < time {
        poll(&mut watched, None).unwrap();
        for ((mut socket, sent), _) in sockets
            .iter()
            .zip(&mut sent)
            .zip(&watched)
            .filter(|(_, watched)| !watched.revents().is_empty())
        {
            let length = socket.read(&mut response).unwrap();
            *(if response[..length].starts_with(b"HTTP/1.1 200") {
                &mut tally.passed
            } else {
                &mut tally.failed
            }) += 1;
            tally.latencies.push(std::mem::replace(sent, send(socket)).elapsed());
        }
    }
    Tally { elapsed: started.elapsed(), ..tally }
}
