//! Starts each server with a setup's limits, and with its response headers and metrics on.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use crate::report::Gauges;
use crate::setup::{Setup, Store};
use crate::support::client::Client;
use crate::support::fleet::Cluster;
use crate::support::process::{Process, Ratelimit, Redis, Weir, free_port, write};
use crate::{block_on, calls, policies};

pub enum Contender {
    Weir,
    Floor,
    Limitador(PathBuf),
    /// envoyproxy/ratelimit, or without a path weir on the same files and variables.
    Ratelimit(Option<PathBuf>),
}

pub struct Running {
    pub server: Weir,
    pub nodes: Vec<Redis>,
    is_weir: bool,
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

    pub fn runs(&self, setup: &Setup) -> bool {
        match self {
            Self::Weir => true,
            Self::Floor => setup.calls.is_none(),
            Self::Limitador(_) => setup.store != Store::Cluster,
            Self::Ratelimit(_) => setup.store == Store::Redis,
        }
    }

    pub fn calls(&self, setup: &Setup) -> Vec<Vec<u8>> {
        calls::drawn(setup, matches!(self, Self::Ratelimit(_)))
    }

    pub fn start(&self, setup: &Setup) -> Running {
        let nodes = match (self, setup.store) {
            (Self::Floor, _) | (_, Store::Memory) => Vec::new(),
            (_, Store::Redis) => vec![Redis::start()],
            (_, Store::Cluster) => block_on(Cluster::start(&[])).0.into(),
        };
        let (grpc, redis) = (free_port(), nodes.first());
        let bare = |process: Process| Weir {
            process: process.listening(grpc),
            grpc,
            http: 0,
            admin: 0,
        };
        let server = match self {
            Self::Weir => {
                let flags = [
                    redis.map(|redis| format!("--redis={}", redis.url())),
                    setup.workers.map(|workers| format!("--workers={workers}")),
                ];
                let flags: Vec<&str> = flags.iter().flatten().map(String::as_str).collect();
                Weir::start(&policies::weir(setup), &flags)
            }
            Self::Floor => bare(Process::start(|_| {
                let mut command = Command::new(env::current_exe().unwrap());
                command.arg(format!("--floor={grpc}"));
                command
            })),
            Self::Limitador(path) => bare(Process::start(|folder| {
                limitador(path, folder, setup, grpc, redis)
            })),
            Self::Ratelimit(program) => ratelimit(program.as_deref(), setup, redis.unwrap()),
        };
        // Some servers listen before they have read their limits.
        thread::sleep(Duration::from_millis(300));
        Running {
            server,
            nodes,
            is_weir: matches!(self, Self::Weir),
        }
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

    /// Not a number for a peer.
    pub fn metric(&self, query: &str) -> f64 {
        let read = async { Client::of(&self.server).metric(query).await };
        if self.is_weir {
            block_on(read).abs()
        } else {
            f64::NAN
        }
    }
}

/// The time that its threads have spent on a core.
fn cpu_seconds(process: &Process) -> f64 {
    let threads = fs::read_dir(format!("/proc/{}/task", process.id())).unwrap();
    let stats =
        threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
    stats
        .map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9)
        .sum()
}
