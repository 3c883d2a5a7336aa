//! The layered workload through each of weir's interfaces.

use std::time::Instant;

use futures_util::future::join_all;
use weir::client::{Call, Client};
use weir::policy::Policy;
use weir::store::{DEFAULT_MAX_KEYS, RedisConfig};

use crate::contender::Contender;
use crate::load::{Shape, Tally};
use crate::report::{self, Round};
use crate::{Options, block_on, calls, http, policies};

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
    let title = format!("Interfaces {}", options.with);
    report::table(&title, &NAMES, options, |row| measure(NAMES[row], options));
}

fn measure(name: &str, options: &Options) -> Round {
    // HTTP/1.1 has one call in flight on each connection, so gRPC is also measured that way.
    let setup = &options.setup(if name == "gRPC, 4 connections" {
        ""
    } else {
        "--connections 128"
    });
    if name.starts_with("gRPC") {
        return crate::measure(&Contender::Weir, setup, options);
    }
    let callers: Vec<_> = calls::callers(setup)
        .map(|(tenant, route)| (tenant, format!("r{route}")))
        .collect();
    let requests: Vec<_> = callers
        .iter()
        .map(|(tenant, route)| request(name, tenant, route))
        .collect();
    let running = Contender::Weir.start(setup);
    Round::of(&running, setup, options, |shape| match name {
        "Rust client" => block_on(async {
            let url = format!("http://127.0.0.1:{}", running.server.grpc);
            from_rust(Client::connect(&url, "api").unwrap(), &callers, shape).await
        }),
        "embedded" => block_on(async {
            let redis = running.nodes.first();
            let redis =
                redis.map(|redis| RedisConfig::new(&redis.url(), DEFAULT_MAX_KEYS).unwrap());
            let policy = Policy::parse(&policies::weir(setup)).unwrap();
            from_rust(
                Client::embedded(policy, "api", redis).await.unwrap(),
                &callers,
                shape,
            )
            .await
        }),
        _ => http::run(running.server.http, &requests, shape),
    })
}

fn request(name: &str, tenant: &str, route: &str) -> String {
    let body = match name {
        "/v1/check" => {
            format!(r#"{{"domain":"api","attributes":{{"tenant":"{tenant}","route":"{route}"}}}}"#)
        }
        "/json" => format!(
            r#"{{"domain":"api","descriptors":[{{"entries":[{{"key":"tenant","value":"{tenant}"}},{{"key":"route","value":"{route}"}}]}}]}}"#
        ),
        _ => {
            return format!(
                "GET /v1/auth/api HTTP/1.1\r\nhost: weir\r\nx-forwarded-method: GET\r\nx-forwarded-uri: /v1/{route}/7\r\nx-forwarded-for: 192.0.2.1\r\nx-tenant: {tenant}\r\n\r\n"
            );
        }
    };
    format!(
        "POST {name} HTTP/1.1\r\nhost: weir\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}

async fn from_rust(client: Client, callers: &[(String, String)], shape: Shape) -> Tally {
    let (started, start) = (Instant::now(), fastrand::usize(..callers.len()));
    let caller = async |first: usize| {
        let mut outcomes = Vec::new();
        let own = callers
            .iter()
            .cycle()
            .skip(start + first)
            .step_by(shape.connections + 1);
        for (tenant, route) in own.take_while(|_| started.elapsed() < shape.time) {
            let began = Instant::now();
            let permit = client
                .check(Call::new().with("tenant", tenant).with("route", route))
                .await;
            outcomes.push((
                permit.is_ok_and(|permit| !permit.headers().is_empty()),
                began.elapsed(),
            ));
        }
        outcomes
    };
    let outcomes: Vec<_> = join_all((0..shape.connections).map(caller)).await.concat();
    let passed = outcomes.iter().filter(|(passed, _)| *passed).count() as u64;
    Tally {
        passed,
        failed: outcomes.len() as u64 - passed,
        latencies: outcomes.into_iter().map(|(_, took)| took).collect(),
        elapsed: started.elapsed(),
    }
}
