//! The layered workload through each of weir's interfaces.

use std::time::Instant;

use futures_util::future::join_all;
use weir::client::{Call, Client};
use weir::policy::Policy;
use weir::store::{DEFAULT_MAX_KEYS, RedisConfig};

use crate::contender::{Contender, Running};
use crate::load::Tally;
use crate::options::Options;
use crate::requests::{self, Caller};
use crate::round::Round;
use crate::runtime::block_on;
use crate::setup::{Load, Setup};
use crate::{http, policies, report};

#[derive(Clone, Copy)]
enum Interface {
    Grpc,
    /// With the function that writes a caller's request.
    Http(fn(&Caller) -> String),
    RustClient,
    Embedded,
}

/// HTTP/1.1 has one call in flight on each connection, so gRPC is also measured that way.
const ONE_CALL_EACH: &str = "--connections 128";

/// Each row's name, interface and flags.
const ROWS: [(&str, Interface, &str); 7] = [
    ("gRPC, 128 connections", Interface::Grpc, ONE_CALL_EACH),
    ("/v1/check", Interface::Http(check), ONE_CALL_EACH),
    ("/json", Interface::Http(json), ONE_CALL_EACH),
    ("forward-auth", Interface::Http(forward_auth), ONE_CALL_EACH),
    ("gRPC, 4 connections", Interface::Grpc, ""),
    ("Rust client", Interface::RustClient, ONE_CALL_EACH),
    ("embedded", Interface::Embedded, ONE_CALL_EACH),
];

pub fn run(options: &Options) {
    let title = format!("Interfaces {}", options.with);
    let names = ROWS.map(|(name, ..)| name);
    report::table(&title, &names, options.rounds, |row| {
        let (_, interface, flags) = ROWS[row];
        measure(interface, &options.setup(flags), options.seconds)
    });
}

fn measure(interface: Interface, setup: &Setup, seconds: u64) -> Round {
    match interface {
        Interface::Grpc => Round::over_grpc(&Contender::Weir, setup, seconds),
        Interface::Http(request) => {
            let requests: Vec<_> = requests::callers(setup)
                .map(|caller| request(&caller))
                .collect();
            let running = Contender::Weir.start(setup);
            Round::measure(&running, setup, seconds, |load| {
                http::run(running.server.http, &requests, load)
            })
        }
        Interface::RustClient => through_library(setup, seconds, async |running| {
            let url = format!("http://127.0.0.1:{}", running.server.grpc);
            Client::connect(&url, "api").unwrap()
        }),
        Interface::Embedded => through_library(setup, seconds, async |running| {
            let redis = running.nodes.first();
            let redis =
                redis.map(|redis| RedisConfig::new(&redis.url(), DEFAULT_MAX_KEYS).unwrap());
            let policy = Policy::parse(&policies::weir(setup)).unwrap();
            Client::embedded(policy, "api", redis).await.unwrap()
        }),
    }
}

fn check(Caller { tenant, route }: &Caller) -> String {
    let body =
        format!(r#"{{"domain":"api","attributes":{{"tenant":"{tenant}","route":"r{route}"}}}}"#);
    post("/v1/check", &body)
}

fn json(Caller { tenant, route }: &Caller) -> String {
    let entries =
        format!(r#"[{{"key":"tenant","value":"{tenant}"}},{{"key":"route","value":"r{route}"}}]"#);
    let body = format!(r#"{{"domain":"api","descriptors":[{{"entries":{entries}}}]}}"#);
    post("/json", &body)
}

fn post(path: &str, body: &str) -> String {
    let length = body.len();
    format!("POST {path} HTTP/1.1\r\nhost: weir\r\ncontent-length: {length}\r\n\r\n{body}")
}

fn forward_auth(Caller { tenant, route }: &Caller) -> String {
    format!(
        "GET /v1/auth/api HTTP/1.1\r\nhost: weir\r\nx-forwarded-method: GET\r\n\
         x-forwarded-uri: /v1/r{route}/7\r\nx-forwarded-for: 192.0.2.1\r\nx-tenant: {tenant}\r\n\r\n"
    )
}

fn through_library(
    setup: &Setup,
    seconds: u64,
    connect: impl AsyncFn(&Running) -> Client,
) -> Round {
    let callers: Vec<_> = requests::callers(setup).collect();
    let running = Contender::Weir.start(setup);
    Round::measure(&running, setup, seconds, |load| {
        block_on(async { send_checks(connect(&running).await, &callers, load).await })
    })
}

/// Keeps a check in flight for each connection that the load would have had.
async fn send_checks(client: Client, callers: &[Caller], load: Load) -> Tally {
    let started = Instant::now();
    let offset = fastrand::usize(..callers.len());
    let worker = async |number: usize| {
        let mut tally = Tally::default();
        let mut index = offset + number;
        while started.elapsed() < load.time {
            let Caller { tenant, route } = &callers[index % callers.len()];
            index += load.connections + 1;
            let began = Instant::now();
            let call = Call::new()
                .with("tenant", tenant)
                .with("route", format_args!("r{route}"));
            match client.check(call).await {
                // A permit without headers is the client's own, for a weir that did not answer.
                Ok(permit) if !permit.headers().is_empty() => tally.passed += 1,
                _ => tally.failed += 1,
            }
            tally.latencies.push(began.elapsed());
        }
        tally
    };
    let mut total = Tally::default();
    for tally in join_all((0..load.connections).map(worker)).await {
        total.passed += tally.passed;
        total.failed += tally.failed;
        total.latencies.extend(tally.latencies);
    }
    total.elapsed = started.elapsed();
    total
}
