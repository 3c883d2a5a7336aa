//! The servers of a soak, and what is done to them.

use std::ops::Range;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;
use tokio::time::sleep;

use crate::support::fleet::{Cluster, Sentinels, Wire};
use crate::support::process::{Redis, free_port};
use crate::support::within;

/// Every write reaches the kernel before its reply, so a restart loses none.
const DURABLE: [&str; 2] = ["--appendonly", "yes"];

pub enum Setup {
    Single(Box<Redis>, Wire),
    Sentinels(Box<Sentinels>),
    Cluster(Box<Cluster>),
}

pub struct Fault {
    pub name: &'static str,
    /// The time in which writes may have been lost.
    pub lossy: Option<Range<Instant>>,
}

impl Setup {
    pub async fn single() -> Self {
        let redis = Redis::start_with(free_port(), &DURABLE);
        let wire = Wire::to(redis.port).await;
        Self::Single(Box::new(redis), wire)
    }

    pub async fn sentinels() -> Self {
        Self::Sentinels(Box::new(Sentinels::start(&DURABLE).await))
    }

    pub async fn cluster() -> Self {
        Self::Cluster(Box::new(Cluster::start(&DURABLE).await))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Single(..) => "single node",
            Self::Sentinels(_) => "sentinels",
            Self::Cluster(_) => "cluster",
        }
    }

    pub fn flags(&self) -> Vec<String> {
        match self {
            Self::Single(_, wire) => vec![format!("--redis={}", wire.url())],
            Self::Sentinels(fleet) => fleet.flags().into(),
            Self::Cluster(cluster) => vec![format!("--redis={}", cluster.url())],
        }
    }

    pub async fn inject(&mut self, random: &mut Rng) -> Fault {
        let began = Instant::now();
        let lasting = Duration::from_millis(random.u64(100..3_000));
        let name = match (&mut *self, random.u8(..8)) {
            (Self::Single(_, wire), 0) => {
                wire.go_half_open();
                "half-open"
            }
            (Self::Single(_, wire), 1) => {
                wire.lose_replies();
                "lost replies"
            }
            (Self::Single(redis, _), 2) => {
                redis.run::<()>(&["REPLICAOF", "127.0.0.1", &free_port().to_string()]);
                sleep(lasting).await;
                redis.run::<()>(&["REPLICAOF", "NO", "ONE"]);
                "READONLY"
            }
            (Self::Sentinels(fleet), 0..3) => {
                let old = fleet.primary();
                fleet.fail_over().await;
                let lossy = began - Duration::from_secs(1)..Instant::now() + Duration::from_secs(3);
                let follows = async || {
                    fleet.nodes[old]
                        .try_run::<String>(&["INFO", "replication"])
                        .is_ok_and(|state| state.contains("link_status:up"))
                };
                within(90, "the old primary follows", follows).await;
                return Fault {
                    name: "failover",
                    lossy: Some(lossy),
                };
            }
            (Self::Cluster(cluster), 0..3) => {
                let from = random.usize(..3);
                let Some(key) = cluster.0[from].run::<Option<String>>(&["RANDOMKEY"]) else {
                    return Fault {
                        name: "none",
                        lossy: None,
                    };
                };
                cluster
                    .migrate(&key, from, (from + random.usize(1..3)) % 3, sleep(lasting))
                    .await;
                "slot migration"
            }
            (Self::Single(redis, _), _) => {
                disturb_node(redis, lasting, random, Restarts::Allowed).await
            }
            // The sentinels would answer a restart with a failover, at a time of their own choosing.
            (Self::Sentinels(fleet), _) => {
                disturb_node(
                    &mut fleet.nodes[fleet.primary()],
                    lasting,
                    random,
                    Restarts::Excluded,
                )
                .await
            }
            (Self::Cluster(cluster), _) => {
                disturb_node(
                    &mut cluster.0[random.usize(..3)],
                    lasting,
                    random,
                    Restarts::Allowed,
                )
                .await
            }
        };
        Fault { name, lossy: None }
    }
}

enum Restarts {
    Allowed,
    Excluded,
}

/// Injects one of the faults that any node can have, and returns its name.
async fn disturb_node(
    redis: &mut Redis,
    lasting: Duration,
    random: &mut Rng,
    restarts: Restarts,
) -> &'static str {
    let kinds = match restarts {
        Restarts::Allowed => 5,
        Restarts::Excluded => 4,
    };
    match random.u8(..kinds) {
        0 => {
            redis.process.signal(Signal::STOP);
            sleep(lasting).await;
            redis.process.signal(Signal::CONT);
            "freeze"
        }
        1 => {
            redis.run::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
            "reset"
        }
        2 => {
            redis.run::<()>(&["SCRIPT", "FLUSH"]);
            "script flush"
        }
        3 => {
            redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
            sleep(lasting).await;
            redis.run::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
            "OOM"
        }
        _ => {
            redis.process.kill();
            sleep(lasting).await;
            redis.process.restart(redis.port, &[]);
            within(60, "Redis has loaded", async || {
                redis.try_run::<()>(&["PING"]).is_ok()
            })
            .await;
            "restart and LOADING"
        }
    }
}
