//! `weir replay`.

use std::io::Write;
use std::path::Path;

use serde_json::json;
use tempfile::TempDir;
use weir::time::{MILLISECOND, SECOND};

use crate::command::weir;
use crate::support::process::{Weir, write};
use crate::support::rig::{Rig, time, whole};
use crate::trying::words;

const START: &str = "2028-03-13T00:00:00";
const POLICY: &str = "routes: [{ name: read, match: GET /read }, { name: login, match: POST /login, cost: 2 }]
limits:
  - { name: steady, per: remote_address, rate: 30/min, burst: 9 }
  - { name: failures, per: remote_address, routes: login, window: 6/min, outcome: { status: 401 } }";

fn replay(folder: &Path, policy: &str, arguments: &[&str]) -> String {
    let policy = write(folder, "policy.yaml", &whole(policy));
    let output = Weir::command()
        .current_dir(folder)
        .arg("replay")
        .arg(policy)
        .args(arguments)
        .output()
        .unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn combined(second: u64, address: &str, request: &str, status: u16) -> String {
    let at = (time(START) + second * SECOND)
        .timestamp()
        .strftime("%d/%b/%Y:%H:%M:%S %z");
    format!(
        "{address} - - [{at}] \"{request} HTTP/1.1\" {status} 5 \"-\" \"a \\\"quoted\\\" agent\"\n"
    )
}

/// 1,000 callers who come in bursts, and one who loops.
pub fn log_with_a_looper() -> String {
    let mut random = fastrand::Rng::with_seed(8);
    let mut lines = Vec::new();
    for caller in 0..1000 {
        let address = format!("10.0.{}.{}", caller / 250, caller % 250);
        let eagerness = random.u64(2..12);
        for _ in 0..3 {
            let visit = random.u64(..580);
            lines.extend(
                (0..random.u64(1..=eagerness)).map(|_| (visit + random.u64(..15), address.clone())),
            );
        }
    }
    lines.extend((0..3000).map(|call| (200 + call / 20, "203.0.113.66".into())));
    lines.sort();
    lines
        .iter()
        .map(|(second, address)| combined(*second, address, "GET /read", 200))
        .collect()
}

#[test]
fn the_advised_limit_stops_only_the_looping_client() {
    let folder = TempDir::new().unwrap();
    write(folder.path(), "access.log", &log_with_a_looper());
    let lax = write(
        folder.path(),
        "lax.yaml",
        &whole("limits: [{ name: lax, rate: 1000/s }]"),
    );
    let report = replay(
        folder.path(),
        "limits: [{ name: lax, rate: 1000/s }]",
        &["access.log"],
    );
    let advised = &report[report.find("limits: #").unwrap()..];
    let report = replay(
        folder.path(),
        advised,
        &["access.log", "--against", lax.to_str().unwrap()],
    );
    for title in ["Most refused\n", "Newly refused\n"] {
        let table = report
            .split("\n\n")
            .find(|table| table.starts_with(title))
            .unwrap();
        let row: Vec<_> = table
            .lines()
            .skip(2)
            .flat_map(str::split_whitespace)
            .collect();
        assert!(
            row.len() == 3 && row[0] == "203.0.113.66" && row[2].parse::<u32>().unwrap() > 2500,
            "{report}"
        );
    }
}

#[tokio::test]
async fn every_format_gives_the_live_services_decisions() {
    let rig = Rig::in_memory(POLICY).await;
    let mut random = fastrand::Rng::with_seed(3);
    let folder = TempDir::new().unwrap();
    rig.at(START);
    let mut combined_log = Vec::new();
    let mut envoy_log = Vec::new();
    let mut json_log = Vec::new();
    let mut refused = std::collections::BTreeMap::<_, u32>::new();
    for second in 0..600 {
        let address = format!("192.0.2.{}", random.u8(..3));
        let (method, path) = if random.bool() {
            ("GET", "/read")
        } else {
            ("POST", "/login")
        };
        let status = if random.u8(..4) == 0 { 401 } else { 200 };
        let answer = rig
            .check(&format!(
                "remote_address={address} method={method} path={path}"
            ))
            .await;
        if !answer.passed() {
            *refused
                .entry(format!("{} rate", answer.refusal().2))
                .or_default() += 1;
            *refused.entry(address.clone()).or_default() += 1;
        } else if answer.body.get("ticket").is_some() {
            rig.finish(&answer, &format!("status={status}")).await;
        }
        rig.advance(SECOND);
        let at = (time(START) + second * SECOND).timestamp();
        let took = if method == "GET" { 10 } else { 200 };
        combined_log.push(combined(
            second,
            &address,
            &format!("{method} {path}?a=1"),
            status,
        ));
        envoy_log.push(format!("[{at:.3}] \"{method} {path} HTTP/2\" {status} - 0 5 {took} 1 \"9.9.9.9, {address}\" \"curl\" \"id\" \"api\" \"10.0.0.1:80\"\r\n"));
        let milliseconds = (time(START) + second * SECOND).as_micros() / MILLISECOND;
        json_log.push(format!("{}\n", json!({ "ts": milliseconds, "client": { "ip": address }, "method": method, "uri": path, "status": status })));
    }
    assert_eq!(
        refused.len(),
        5,
        "both limits refuse, and all callers are refused"
    );

    for neighbours in combined_log.chunks_mut(4) {
        neighbours.reverse();
    }
    combined_log.insert(7, "rubbish\n".into());
    write(
        folder.path(),
        "new.log",
        &format!("\u{feff}{}", combined_log[301..].concat()),
    );
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped
        .write_all(combined_log[..301].concat().as_bytes())
        .unwrap();
    std::fs::write(folder.path().join("old.gz"), zipped.finish().unwrap()).unwrap();
    write(folder.path(), "envoy.log", &envoy_log.concat());
    write(folder.path(), "json.log", &json_log.concat());
    let runs: [(&[&str], &str); 3] = [
        (
            &["new.log", "old.gz"],
            "old.gz:8 it is not in the combined format",
        ),
        (&["envoy.log"], "login stale 200 2 20"),
        (
            &[
                "json.log",
                "--field=time=ts",
                "--field=remote_address=client.ip",
            ],
            "600 calls",
        ),
    ];
    for (arguments, also) in runs {
        let report = replay(folder.path(), POLICY, arguments);
        for (name, count) in &refused {
            let row = report
                .lines()
                .map(words)
                .find(|line| line.starts_with(name));
            assert!(
                row.unwrap().ends_with(&format!(" {count}")),
                "{name} {count}: {report}"
            );
        }
        assert!(words(&report).contains(also), "{report}");
    }
    assert!(replay(folder.path(), POLICY, &["json.log"]).contains("json.log:1: it has no time"));
    assert!(
        replay(folder.path(), POLICY, &["envoy.log", "--field=tenant=usr"])
            .contains("no line has a value for `usr`")
    );
    write(
        folder.path(),
        "cr.log",
        &combined_log.concat().replace('\n', "\r"),
    );
    assert!(replay(folder.path(), POLICY, &["cr.log"]).contains("bare carriage return"));
}

#[test]
fn mangled_lines_are_counted() {
    let folder = TempDir::new().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let envoy = "[2028-03-13T00:00:00.000Z] \"GET /read HTTP/2\" 200 - 0 5 9 1 \"192.0.2.1\" \"curl\" \"id\" \"api\" \"-\"\n";
    let seeds = [
        combined(0, "192.0.2.1", "GET /read", 200),
        envoy.into(),
        "{\"time\":1836518400.5,\"path\":\"/read\",\"duration\":1e3}\n".into(),
    ];
    let lines = (0..30_000).flat_map(|_| {
        let mut line = random.choice(&seeds).unwrap().clone().into_bytes();
        let place = random.usize(..line.len() - 1);
        let end = random
            .usize(place..line.len())
            .min(place + random.usize(..20));
        line.splice(place..end, [*random.choice(b"\"\\[] 9-e/{\xff").unwrap()]);
        line
    });
    let path = folder.path().join("log");
    std::fs::write(&path, lines.collect::<Vec<_>>()).unwrap();
    let (code, report) = weir(&["replay", "config/example.yaml", path.to_str().unwrap()]);
    let count = |what| {
        report
            .split(what)
            .next()
            .unwrap()
            .rsplit(' ')
            .next()
            .unwrap()
            .parse::<u32>()
            .unwrap()
    };
    assert_eq!(
        (code, count(" calls") + count(" lines unreadable")),
        (Some(0), 30_000),
        "{report}"
    );
}
