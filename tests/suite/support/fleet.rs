//! Redis as people run it: behind sentinels, as a cluster, and across a network that fails.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;

use super::process::{Process, Redis, free_port, program, write};
use super::within;

pub const REDIS_PASSWORD: &str = "password-of-redis";
pub const SENTINEL_PASSWORD: &str = "password-of-the-sentinels";

pub async fn until_replicated(primary: &Redis) {
    let number_after = |label: &str| {
        let state: String = primary.run(&["INFO", "replication"]);
        state
            .split(label)
            .nth(1)?
            .split([',', '\r'])
            .next()?
            .parse::<u64>()
            .ok()
    };
    let written = number_after("master_repl_offset:");
    within(20, "the replica catches up", async || {
        number_after("state=online,offset=") >= written
    })
    .await;
}

/// A primary and its replica, which share a password.
pub async fn replicated(options: &[&str]) -> [Redis; 2] {
    let shared = [
        &[
            "--requirepass",
            REDIS_PASSWORD,
            "--masterauth",
            REDIS_PASSWORD,
            "--repl-diskless-sync-delay",
            "0",
        ],
        options,
    ]
    .concat();
    let pair = [(); 2].map(|()| Redis::start_with(free_port(), &shared));
    pair[1].run::<()>(&["REPLICAOF", "127.0.0.1", &pair[0].port.to_string()]);
    until_replicated(&pair[0]).await;
    pair
}

pub struct Sentinels {
    pub nodes: [Redis; 2],
    pub sentinels: [Redis; 3],
}

impl Sentinels {
    pub async fn start(options: &[&str]) -> Self {
        let nodes = replicated(options).await;
        let sentinels = [(); 3].map(|()| {
            let port = free_port();
            let config = format!(
                "port {port}\nbind 127.0.0.1\nrequirepass {SENTINEL_PASSWORD}
                 sentinel monitor main 127.0.0.1 {} 2\nsentinel auth-pass main {REDIS_PASSWORD}
                 sentinel down-after-milliseconds main 4000\nsentinel failover-timeout main 3000\n",
                nodes[0].port
            );
            let process = Process::start(|folder| {
                let mut command = program("redis-server");
                command
                    .current_dir(folder)
                    .arg(write(folder, "sentinel.conf", &config))
                    .arg("--sentinel");
                command
            });
            Redis {
                process: process.listening(port),
                port,
                password: Some(SENTINEL_PASSWORD.into()),
            }
        });
        for sentinel in &sentinels {
            let knows_all = async || {
                sentinel
                    .run::<String>(&["INFO", "sentinel"])
                    .contains("slaves=1,sentinels=3")
            };
            within(30, "the sentinels find each other", knows_all).await;
        }
        Self { nodes, sentinels }
    }

    /// weir's flags, with the password files in the first sentinel's folder.
    pub fn flags(&self) -> [String; 3] {
        let file = |name: &str, password: &str| {
            write(
                self.sentinels[0].process.folder.path(),
                name,
                &format!("{password}\n"),
            )
            .display()
            .to_string()
        };
        let hosts = self
            .sentinels
            .each_ref()
            .map(|sentinel| format!("127.0.0.1:{}", sentinel.port))
            .join(",");
        [
            format!("--redis=redis+sentinel://{hosts}/main"),
            format!(
                "--redis-password-file={}",
                file("redis-password", REDIS_PASSWORD)
            ),
            format!(
                "--redis-sentinel-password-file={}",
                file("sentinel-password", SENTINEL_PASSWORD)
            ),
        ]
    }

    /// Its place in `nodes`.
    pub fn primary(&self) -> usize {
        let (_, port): (String, u16) =
            self.sentinels[1].run(&["SENTINEL", "get-master-addr-by-name", "main"]);
        usize::from(port == self.nodes[1].port)
    }

    pub async fn fail_over(&self) {
        let old = self.primary();
        within(60, "a failover starts", async || {
            self.sentinels[1]
                .try_run::<()>(&["SENTINEL", "FAILOVER", "main"])
                .is_ok()
        })
        .await;
        within(60, "the replica is promoted", async || {
            self.primary() != old
        })
        .await;
    }
}

pub struct Cluster(pub [Redis; 3]);

impl Cluster {
    pub async fn start(options: &[&str]) -> Self {
        let buses = [(); 3].map(|()| free_port().to_string());
        let nodes = buses.each_ref().map(|bus| {
            let cluster_flags = [
                "--cluster-enabled",
                "yes",
                "--cluster-require-full-coverage",
                "no",
                "--cluster-port",
                bus,
            ];
            Redis::start_with(free_port(), &[&cluster_flags, options].concat())
        });
        for (place, (node, range)) in nodes
            .iter()
            .zip([["0", "5460"], ["5461", "10922"], ["10923", "16383"]])
            .enumerate()
        {
            node.run::<()>(&["CLUSTER", "ADDSLOTSRANGE", range[0], range[1]]);
            node.run::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(place + 1).to_string()]);
        }
        for (one, other) in [(0, 1), (0, 2), (1, 2)] {
            nodes[one].run::<()>(&[
                "CLUSTER",
                "MEET",
                "127.0.0.1",
                &nodes[other].port.to_string(),
                &buses[other],
            ]);
        }
        for node in &nodes {
            let is_whole = |info: String| {
                info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384")
            };
            within(30, "the cluster forms", async || {
                is_whole(node.run(&["CLUSTER", "INFO"]))
            })
            .await;
        }
        Self(nodes)
    }

    pub fn url(&self) -> String {
        self.0[0].url()
    }

    /// The names of a node's counters.
    pub fn counters(&self, node: usize) -> Vec<String> {
        let keys: Vec<String> = self.0[node].run(&["KEYS", "*"]);
        keys.into_iter()
            .filter(|key| !key.contains("{meta}"))
            .collect()
    }

    /// Moves the slot of a key, and runs `meanwhile` when only one key has gone.
    pub async fn migrate(
        &self,
        key: &str,
        from: usize,
        to: usize,
        meanwhile: impl Future<Output = ()>,
    ) {
        let source = &self.0[from];
        let target = &self.0[to];
        let slot = source.run::<u16>(&["CLUSTER", "KEYSLOT", key]).to_string();
        let source_id: String = source.run(&["CLUSTER", "MYID"]);
        let target_id: String = target.run(&["CLUSTER", "MYID"]);
        target.run::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &source_id]);
        source.run::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &target_id]);
        let port = target.port.to_string();
        // Moves so many keys at most, and says how many there were.
        let move_keys = |most: &str| {
            let keys: Vec<String> = source.run(&["CLUSTER", "GETKEYSINSLOT", &slot, most]);
            if !keys.is_empty() {
                let mut command = vec!["MIGRATE", "127.0.0.1", &port, "", "0", "5000", "KEYS"];
                command.extend(keys.iter().map(String::as_str));
                source.run::<()>(&command);
            }
            keys.len()
        };
        move_keys("1");
        meanwhile.await;
        while move_keys("1000") > 0 {}
        for node in [target, source, &self.0[3 - from - to]] {
            node.run::<()>(&["CLUSTER", "SETSLOT", &slot, "NODE", &target_id]);
        }
    }
}

/// Carries connections to a port on loopback, until it is told to fail them.
pub struct Wire {
    pub port: u16,
    state: Arc<WireState>,
}

#[derive(Default)]
struct WireState {
    target: AtomicUsize,
    opened: AtomicUsize,
    /// Connections with lower numbers lose what goes to the target, and what comes back.
    deaf_below: AtomicUsize,
    mute_below: AtomicUsize,
    delay_ms: AtomicU64,
}

impl Wire {
    pub async fn to(target: u16) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", free_port())).await.unwrap();
        let state = Arc::new(WireState::default());
        let wire = Self {
            port: listener.local_addr().unwrap().port(),
            state: state.clone(),
        };
        wire.point_at(target);
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let target =
                    SocketAddr::from(([127, 0, 0, 1], state.target.load(Ordering::SeqCst) as u16));
                let connected = TcpStream::connect(target).await;
                let number = state.opened.fetch_add(1, Ordering::SeqCst);
                let Ok(far) = connected else {
                    continue;
                };
                near.set_nodelay(true).unwrap();
                far.set_nodelay(true).unwrap();
                let (from_near, to_near) = near.into_split();
                let (from_far, to_far) = far.into_split();
                let outward = state.clone();
                tokio::spawn(carry(from_near, to_far, move || {
                    (number >= outward.deaf_below.load(Ordering::SeqCst)).then_some(0)
                }));
                let back = state.clone();
                tokio::spawn(carry(from_far, to_near, move || {
                    let delay_ms = back.delay_ms.load(Ordering::SeqCst);
                    (number >= back.mute_below.load(Ordering::SeqCst)).then_some(delay_ms)
                }));
            }
        });
        wire
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Connections that are open stay with the old target.
    pub fn point_at(&self, target: u16) {
        self.state.target.store(target.into(), Ordering::SeqCst);
    }

    pub fn delay_replies(&self, milliseconds: u64) {
        self.state.delay_ms.store(milliseconds, Ordering::SeqCst);
    }

    /// The open connections still reach Redis, but its replies are lost.
    pub fn lose_replies(&self) {
        self.state
            .mute_below
            .store(self.state.opened.load(Ordering::SeqCst), Ordering::SeqCst);
    }

    /// The open connections carry nothing, and are not closed.
    pub fn go_half_open(&self) {
        self.lose_replies();
        self.state
            .deaf_below
            .store(self.state.opened.load(Ordering::SeqCst), Ordering::SeqCst);
    }
}

/// Copies bytes one way. `delay_ms` says how long to hold each piece, or `None` to lose it.
async fn carry(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    delay_ms: impl Fn() -> Option<u64>,
) {
    let (underway, mut arriving) = tokio::sync::mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            if let Some(delay_ms) = delay_ms() {
                let due = Instant::now() + Duration::from_millis(delay_ms);
                underway.send((due, buffer[..length].to_vec())).ok()?;
            }
        }
        Some(())
    };
    let write = async move {
        while let Some((due, bytes)) = arriving.recv().await {
            tokio::time::sleep_until(due).await;
            to.write_all(&bytes).await.ok()?;
        }
        Some(())
    };
    tokio::join!(read, write);
}
