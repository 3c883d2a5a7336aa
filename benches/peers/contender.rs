//! Starts each server with the workload's limits, and with its response headers and metrics on.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use crate::Options;
use crate::process::{Process, Ratelimit, Redis, Weir, free_port, write};
use crate::workload::{LimitKind, ROUTES, Workload};

pub enum Contender {
    Weir,
    Floor,
    Limitador(PathBuf),
    /// envoyproxy/ratelimit, or without a path weir on the same files and variables.
    Ratelimit(Option<PathBuf>),
}

pub struct Running {
    pub port: u16,
    pub http_port: u16,
    server: Process,
    redis: Option<Redis>,
}

impl Contender {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Weir => "weir",
            Self::Floor => "no-op floor",
            Self::Limitador(_) => "Limitador",
            Self::Ratelimit(Some(_)) => "envoyproxy/ratelimit",
            Self::Ratelimit(None) => "weir as ratelimit",
        }
    }

    pub fn runs(&self, workload: Workload) -> bool {
        match workload {
            Workload::Finish => matches!(self, Self::Weir),
            Workload::Race => !matches!(self, Self::Floor),
            _ => true,
        }
    }

    pub fn needs_a_descriptor_per_limit(&self) -> bool {
        matches!(self, Self::Ratelimit(_))
    }

    pub fn start(&self, workload: Workload, options: &Options) -> Running {
        let redis = (!options.memory && !matches!(self, Self::Floor)).then(Redis::start);
        let (mut port, mut http_port) = (free_port(), 0);
        let server = match self {
            Self::Weir => {
                let store = redis.as_ref().map(|redis| format!("--redis={}", redis.url()));
                let policy = |folder: &Path| {
                    write(folder, "policy.yaml", &weir_policy(workload, options.kind))
                };
                let started = Weir::start_on(port, policy, store.as_deref().as_slice());
                http_port = started.http;
                started.process
            }
            Self::Floor => Process::start(|_| {
                let mut command = Command::new(env::current_exe().unwrap());
                command.arg(format!("--floor={port}"));
                command
            }),
            Self::Limitador(path) => {
                Process::start(|folder| limitador(path, folder, workload, port, redis.as_ref()))
            }
            Self::Ratelimit(program) => {
                let started = ratelimit(program.as_deref(), workload, redis.as_ref().unwrap());
                port = started.grpc;
                started.process
            }
        };
        let server = server.listening(port);
        // Some servers listen before they have read their limits.
        thread::sleep(Duration::from_millis(300));
        Running { port, http_port, server, redis }
    }
}

pub fn weir_policy(workload: Workload, kind: LimitKind) -> String {
    let allowed = workload.allowed();
    let size = match kind {
        LimitKind::Rate => format!("rate: {allowed}/day"),
        LimitKind::Fixed => format!("window: {allowed}/day, style: fixed"),
        LimitKind::Weighted => format!("window: {allowed}/day, style: weighted"),
        // Short, so that the slices fill up as they do in use.
        LimitKind::Sliding if allowed > 1_000 => format!("window: {allowed}/5s"),
        LimitKind::Sliding => format!("window: {allowed}/day"),
        LimitKind::Quota => format!("quota: {allowed}/day"),
        LimitKind::Concurrent => format!("concurrent: {allowed}"),
    };
    let mut policy = String::from("domain: api\nrequest_headers: { tenant: x-tenant }\nroutes:\n");
    (0..ROUTES)
        .for_each(|route| writeln!(policy, "- {{ name: r{route}, match: /r{route} }}").unwrap());
    policy.push_str("limits:\n");
    for keys in workload.layers() {
        let settled = workload == Workload::Finish && keys.len() == 1;
        let unit = if settled { ", counts: tokens, reserve: 100" } else { "" };
        writeln!(
            policy,
            "- {{ name: layer-{}, per: [{}], {size}{unit} }}",
            keys.len(),
            keys.join(", ")
        )
        .unwrap();
    }
    policy
}

fn limitador(
    path: &Path,
    folder: &Path,
    workload: Workload,
    port: u16,
    redis: Option<&Redis>,
) -> Command {
    let mut limits = String::new();
    for keys in workload.layers() {
        let variables: Vec<_> = keys.iter().map(|key| format!("descriptors[0].{key}")).collect();
        let size = format!("max_value: {}, seconds: 86400", workload.allowed());
        writeln!(
            limits,
            "- {{ namespace: api, {size}, conditions: [], variables: {variables:?} }}"
        )
        .unwrap();
    }
    let mut command = Command::new(path);
    command.args([
        "--rls-ip=127.0.0.1",
        "--http-ip=127.0.0.1",
        "--rate-limit-headers=DRAFT_VERSION_03",
    ]);
    command.args([format!("--rls-port={port}"), format!("--http-port={}", free_port())]);
    command.arg(write(folder, "limits.yaml", &limits));
    match redis {
        Some(redis) => command.args(["redis", &redis.url()]),
        None => command.args(["memory", "--cache=1000000"]),
    };
    command
}

/// With the pipelining and the local cache that envoyproxy/ratelimit's README advises.
fn ratelimit(program: Option<&Path>, workload: Workload, redis: &Redis) -> Weir {
    let limit = format!("rate_limit: {{ unit: day, requests_per_unit: {} }}", workload.allowed());
    let config = format!(
        "domain: api\ndescriptors:\n- {{ key: all, {limit} }}\n- {{ key: tenant, {limit}, descriptors: [{{ key: route, {limit} }}] }}\n"
    );
    let tuning = [
        ("REDIS_PIPELINE_WINDOW", "150us"),
        ("LOCAL_CACHE_SIZE_IN_BYTES", "10000000"),
        ("LIMIT_RESPONSE_HEADERS_ENABLED", "true"),
    ];
    Ratelimit::start(program, redis.port, &[("api.yaml", &config)], &tuning).weir
}

impl Running {
    pub fn redis_url(&self) -> Option<String> {
        self.redis.as_ref().map(Redis::url)
    }

    /// The time that the server's threads, and Redis's, have spent on a core.
    pub fn cpu_seconds(&self) -> [f64; 2] {
        [Some(&self.server), self.redis.as_ref().map(|redis| &redis.process)].map(|process| {
            let threads = process
                .into_iter()
                .flat_map(|process| fs::read_dir(format!("/proc/{}/task", process.id())).unwrap());
            let stats = threads.filter_map(|thread| {
                fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()
            });
            stats
                .map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9)
                .sum::<f64>()
                .abs()
        })
    }

    pub fn peak_memory_mib(&self) -> f64 {
        self.server.memory_mib("VmHWM")
    }
}
