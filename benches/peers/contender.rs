//! Starts each server with a setup's limits, and with its response headers and metrics on.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use crate::policies;
use crate::requests::{self, Descriptors};
use crate::runtime::block_on;
use crate::setup::{Setup, Store};
use crate::support::client::Client;
use crate::support::fleet::Cluster;
use crate::support::process::{Process, Ratelimit, Redis, Weir, free_port, write};

pub enum Contender {
    Weir,
    /// Another build of weir, such as an earlier release.
    Baseline(PathBuf),
    Floor,
    Limitador(PathBuf),
    /// envoyproxy/ratelimit.
    Ratelimit(PathBuf),
    /// weir on envoyproxy/ratelimit's files and variables.
    WeirAsRatelimit,
}

pub struct Running {
    pub server: Weir,
    pub nodes: Vec<Redis>,
    has_weir_metrics: bool,
}

/// What a server and its Redis have used so far.
pub struct Gauges {
    pub server_seconds: f64,
    pub redis_seconds: f64,
    pub redis_bytes: f64,
    pub redis_keys: f64,
    pub store_calls: f64,
    pub store_errors: f64,
    pub peak_mib: f64,
}

impl Contender {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Weir => "weir",
            Self::Baseline(_) => "baseline weir",
            Self::Floor => "no-op floor",
            Self::Limitador(_) => "Limitador",
            Self::Ratelimit(_) => "envoyproxy/ratelimit",
            Self::WeirAsRatelimit => "weir as ratelimit",
        }
    }

    pub fn runs(&self, setup: &Setup) -> bool {
        match self {
            Self::Weir | Self::Baseline(_) => true,
            Self::Floor => setup.calls.is_none(),
            Self::Limitador(_) => setup.store != Store::Cluster,
            Self::Ratelimit(_) | Self::WeirAsRatelimit => setup.store == Store::Redis,
        }
    }

    pub fn descriptors(&self) -> Descriptors {
        match self {
            Self::Ratelimit(_) | Self::WeirAsRatelimit => Descriptors::OnePerLimit,
            _ => Descriptors::OneForAll,
        }
    }

    pub fn requests(&self, setup: &Setup) -> Vec<Vec<u8>> {
        requests::draw(setup, self.descriptors())
    }

    pub fn start(&self, setup: &Setup) -> Running {
        let nodes = match (self, setup.store) {
            (Self::Floor, _) | (_, Store::Memory) => Vec::new(),
            (_, Store::Redis) => vec![Redis::start()],
            (_, Store::Cluster) => block_on(Cluster::start(&[])).0.into(),
        };
        let redis = nodes.first();
        let server = match self {
            Self::Weir => weir(Weir::command(), setup, redis),
            Self::Baseline(path) => weir(Command::new(path), setup, redis),
            Self::Floor => grpc_only(|_, port| {
                let mut command = Command::new(env::current_exe().unwrap());
                command.arg(format!("--floor={port}"));
                command
            }),
            Self::Limitador(path) => {
                grpc_only(|folder, port| limitador(path, folder, setup, port, redis))
            }
            Self::Ratelimit(path) => ratelimit(Some(path), setup, redis.unwrap()),
            Self::WeirAsRatelimit => ratelimit(None, setup, redis.unwrap()),
        };
        // Some servers listen before they have read their limits.
        thread::sleep(Duration::from_millis(300));
        Running {
            server,
            nodes,
            has_weir_metrics: matches!(self, Self::Weir | Self::Baseline(_)),
        }
    }
}

fn weir(program: Command, setup: &Setup, redis: Option<&Redis>) -> Weir {
    let mut flags = Vec::new();
    if let Some(redis) = redis {
        flags.push(format!("--redis={}", redis.url()));
    }
    if let Some(workers) = setup.workers {
        flags.push(format!("--workers={workers}"));
    }
    let flags: Vec<&str> = flags.iter().map(String::as_str).collect();
    let write_policy = |folder: &Path| write(folder, "policy.yaml", &policies::weir(setup));
    Weir::start_program(program, free_port(), write_policy, &flags)
}

/// Starts a server of which only the gRPC port is used. `command` is given its folder and that port.
fn grpc_only(command: impl FnOnce(&Path, u16) -> Command) -> Weir {
    let port = free_port();
    let process = Process::start(|folder| command(folder, port));
    Weir {
        process: process.listening(port),
        grpc: port,
        http: 0,
        admin: 0,
    }
}

fn limitador(
    path: &Path,
    folder: &Path,
    setup: &Setup,
    port: u16,
    redis: Option<&Redis>,
) -> Command {
    let mut command = Command::new(path);
    command.args([
        "--rls-ip=127.0.0.1",
        "--http-ip=127.0.0.1",
        "--rate-limit-headers=DRAFT_VERSION_03",
    ]);
    command.args([
        format!("--rls-port={port}"),
        format!("--http-port={}", free_port()),
    ]);
    command.arg(write(folder, "limits.yaml", &policies::limitador(setup)));
    match redis {
        Some(redis) => command.args(["redis", &redis.url()]),
        None => command.args(["memory", "--cache=1000000"]),
    };
    command
}

/// With the pipelining and the local cache that envoyproxy/ratelimit's README advises.
fn ratelimit(program: Option<&Path>, setup: &Setup, redis: &Redis) -> Weir {
    let tuning = [
        ("REDIS_PIPELINE_WINDOW", "150us"),
        ("LOCAL_CACHE_SIZE_IN_BYTES", "10000000"),
        ("LIMIT_RESPONSE_HEADERS_ENABLED", "true"),
    ];
    Ratelimit::start(
        program,
        redis.port,
        &[("api.yaml", &policies::ratelimit(setup))],
        &tuning,
    )
    .weir
}

impl Running {
    pub fn gauges(&self) -> Gauges {
        // A sum of no numbers is -0, which `abs` keeps from being printed with its sign.
        let of_nodes = |figure: fn(&Redis) -> f64| self.nodes.iter().map(figure).sum::<f64>().abs();
        Gauges {
            server_seconds: cpu_seconds(&self.server.process),
            redis_seconds: of_nodes(|node| cpu_seconds(&node.process)),
            redis_bytes: of_nodes(|node| {
                node.run::<redis::InfoDict>(&["INFO", "memory"])
                    .get("used_memory")
                    .unwrap()
            }),
            redis_keys: of_nodes(|node| node.run(&["DBSIZE"])),
            store_calls: self.metric("weir_store_duration_seconds_count"),
            store_errors: self.metric("weir_store_errors_total"),
            peak_mib: self.server.process.memory_mib("VmHWM"),
        }
    }

    /// A peer has no such metric and gives NaN, which the report leaves blank.
    fn metric(&self, query: &str) -> f64 {
        if !self.has_weir_metrics {
            return f64::NAN;
        }
        block_on(async { Client::of(&self.server).metric(query).await }).abs()
    }
}

/// The time that the process's threads have spent on a core.
fn cpu_seconds(process: &Process) -> f64 {
    let threads = fs::read_dir(format!("/proc/{}/task", process.id())).unwrap();
    let mut nanoseconds = 0;
    for thread in threads.flatten() {
        // A thread may have ended since the folder was listed.
        if let Ok(stat) = fs::read_to_string(thread.path().join("schedstat")) {
            nanoseconds += stat.split(' ').next().unwrap().parse::<u64>().unwrap();
        }
    }
    Duration::from_nanos(nanoseconds).as_secs_f64()
}
