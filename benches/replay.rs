//! Pipes generated logs of each format through `weir replay`, on config/example.yaml.
//!
//!     cargo bench --bench replay

use std::error::Error;
use std::io::{self, BufWriter, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

const CALLERS: u64 = 10_000;
const LINES_A_SECOND: u64 = 500;
const REQUESTS: [(&str, &str); 4] = [
    ("GET", "items"),
    ("POST", "payments"),
    ("GET", "reports"),
    ("POST", "chat"),
];
const AGENT: &str = "Mozilla/5.0 (X11; Linux x86_64) Firefox/130.0";

#[derive(Clone, Copy, Debug)]
enum Format {
    Combined,
    Envoy,
    Json,
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("| Format | lines | lines/s | peak MiB |\n|---|---|---|---|");
    for (format, lines) in [
        (Format::Combined, 1_000_000),
        (Format::Combined, 10_000_000),
        (Format::Envoy, 1_000_000),
        (Format::Json, 1_000_000),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
        command
            .args(["replay", "config/example.yaml"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let started = Instant::now();
        let mut weir = command.spawn()?;
        let mut log = BufWriter::with_capacity(1 << 16, weir.stdin.take().ok_or("no pipe")?);
        for number in 0..lines {
            write_line(&mut log, format, number)?;
        }
        // The peak can only be read while weir runs, so before its input is closed.
        let status = std::fs::read_to_string(format!("/proc/{}/status", weir.id()))?;
        let peak: u64 = status
            .split_whitespace()
            .skip_while(|word| *word != "VmHWM:")
            .nth(1)
            .ok_or("no peak")?
            .parse()?;
        drop(log);
        let report = String::from_utf8(weir.wait_with_output()?.stdout)?;
        assert!(report.contains(&format!(": {lines} calls")), "{report}");
        println!(
            "| {format:?} | {lines} | {:.0} | {} |",
            lines as f64 / started.elapsed().as_secs_f64(),
            peak / 1024
        );
    }
    Ok(())
}

fn write_line(log: &mut impl Write, format: Format, number: u64) -> io::Result<()> {
    let second = number / LINES_A_SECOND;
    let millisecond = number % LINES_A_SECOND * 2;
    // A multiplicative hash spreads the lines over the callers.
    let hash = number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24;
    let time = format!(
        "{:02}:{:02}:{:02}",
        second / 3600,
        second / 60 % 60,
        second % 60
    );
    let caller = hash % CALLERS;
    let address = format!("10.1.{}.{}", caller / 256, caller % 256);
    let (method, kind) = REQUESTS[number as usize % REQUESTS.len()];
    let object = hash % 997;
    match format {
        Format::Combined => writeln!(
            log,
            r#"{address} - - [13/Mar/2028:{time} +0000] "{method} /v1/{kind}/{object} HTTP/1.1" 200 512 "-" "{AGENT}""#
        ),
        Format::Envoy => writeln!(
            log,
            r#"[2028-03-13T{time}.{millisecond:03}Z] "{method} /v1/{kind}/{object} HTTP/2" 200 - 0 512 12 9 "{address}" "{AGENT}" "{hash}" "api" "10.0.0.1:80""#
        ),
        Format::Json => writeln!(
            log,
            r#"{{"time":"2028-03-13T{time}.{millisecond:03}Z","method":"{method}","path":"/v1/{kind}/{object}","status":200,"remote_addr":"{address}","user_agent":"{AGENT}"}}"#
        ),
    }
}
