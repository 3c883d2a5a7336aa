//! Keeps one connection to one node alive, and feeds it batches.
//!
//! Callers put jobs on a queue, and a task of the connection's own drives them. Every job is
//! answered with its outcome or with an error that proves that it did not run. If neither can be
//! known, its answer is dropped, and the caller sees [`StoreError::Lost`].

use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{InfoDict, RedisError, RedisResult};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::batch::{Batch, Times};
use super::clock::NodeClock;
use super::dial::{NodeKind, dial};
use super::node::Node;
use super::reply::{BadReply, replay};
use super::script::Script;
use super::shared::Shared;
use crate::store::error::StoreError;
use crate::store::key::Key;
use crate::store::operation::{Operation, Undo};
use crate::store::outcome::Outcome;
use crate::time::{SECOND, UnixTime};

static CHARGE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("charge.lua")));
/// Its first line makes a node refuse the script whenever the node could not take a write.
static PROBE: LazyLock<Script> = LazyLock::new(|| Script::new("#!lua\nreturn redis.call('TIME')"));

/// With two, Redis works on one batch while the replica answers the last and gathers the next.
const BATCHES_IN_FLIGHT: usize = 2;
const QUEUE_LENGTH: usize = 65_536;
const PROBE_PERIOD: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);
/// A connection that is silent for this long beyond the callers' timeout is given up.
const MAX_SILENCE: Duration = Duration::from_millis(500);
/// A damaged record is met by every call that needs it, and is logged only this often.
const DAMAGE_LOG_PERIOD: Duration = Duration::from_secs(10);

/// Errors which say that a slot is elsewhere. The script has not run, and the node is well.
const REDIRECTS: [&str; 3] = ["MOVED", "ASK", "TRYAGAIN"];
/// Errors which say that the node takes no writes. The script has not run.
const REFUSALS: [&str; 9] = [
    "READONLY",
    "LOADING",
    "OOM",
    "NOREPLICAS",
    "CLUSTERDOWN",
    "MASTERDOWN",
    "BUSY",
    "MISCONF",
    "NOPERM",
];

pub type Answer = oneshot::Receiver<Result<Outcome, StoreError>>;

pub struct Connection {
    pub node: Node,
    queue: mpsc::Sender<Job>,
    state: Arc<Mutex<State>>,
}

struct State {
    /// The open socket, or why there is none. Without one, calls fail at once instead of waiting.
    socket: Result<MultiplexedConnection, String>,
    clock: NodeClock,
    may_evict: bool,
    damage_logged: Option<Instant>,
}

struct Job {
    operation: Arc<Operation>,
    deadline: Instant,
    answer: oneshot::Sender<Result<Outcome, StoreError>>,
}

/// A batch, and the job of each operation in it.
#[derive(Default)]
struct Load {
    batch: Batch,
    jobs: Vec<Job>,
}

/// The task's side of a [`Connection`].
struct Driver {
    shared: Arc<Shared>,
    node: Node,
    clustered: bool,
    state: Arc<Mutex<State>>,
}

/// Why a socket is given up.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Redis(#[from] RedisError),
    #[error(transparent)]
    BadReply(#[from] BadReply),
}

impl Connection {
    /// Returns after the first attempt to connect, and keeps trying if that failed.
    pub async fn start(shared: Arc<Shared>, node: Node, clustered: bool) -> Arc<Self> {
        let state = Arc::new(Mutex::new(State {
            socket: Err(String::new()),
            // No batch is sent before a probe has set this.
            clock: NodeClock {
                told: UnixTime::EPOCH,
                asked: Instant::now(),
            },
            may_evict: false,
            damage_logged: None,
        }));
        let driver = Driver {
            shared,
            node: node.clone(),
            clustered,
            state: state.clone(),
        };
        driver.connect().await;
        let (queue, jobs) = mpsc::channel(QUEUE_LENGTH);
        tokio::spawn(driver.run(jobs));
        Arc::new(Self { node, queue, state })
    }

    /// For commands other than charges.
    pub fn socket(&self) -> Option<MultiplexedConnection> {
        self.state.lock().socket.as_ref().ok().cloned()
    }

    pub fn fault(&self) -> Option<String> {
        let state = self.state.lock();
        let cause = state.socket.as_ref().err()?;
        Some(format!("{}: {cause}", self.node))
    }

    pub fn may_evict(&self) -> bool {
        self.state.lock().may_evict
    }

    /// Queues an operation. An error means that it was not sent.
    pub fn send(&self, operation: Arc<Operation>, deadline: Instant) -> Result<Answer, StoreError> {
        if self.state.lock().socket.is_err() {
            return Err(StoreError::Down);
        }
        let (answer, receiver) = oneshot::channel();
        let job = Job {
            operation,
            deadline,
            answer,
        };
        match self.queue.try_send(job) {
            Ok(()) => Ok(receiver),
            Err(TrySendError::Full(_)) => Err(StoreError::Overloaded),
            Err(TrySendError::Closed(_)) => Err(StoreError::Down),
        }
    }
}

impl Job {
    /// Tells the caller that the operation did not run. A caller who has left need not know.
    fn fail(self, error: StoreError) {
        let _ = self.answer.send(Err(error));
    }

    /// A check that nobody waits for is not charged, but a finish still frees its slots.
    fn is_wanted(&self, now: Instant) -> bool {
        !self.operation.has_deadline() || (self.deadline > now && !self.answer.is_closed())
    }
}

impl Driver {
    /// Runs until the [`Connection`] is dropped and its queue is empty.
    async fn run(self, mut queue: mpsc::Receiver<Job>) {
        while !queue.is_closed() || !queue.is_empty() {
            let socket = self.state.lock().socket.as_ref().ok().cloned();
            match socket {
                Some(socket) => self.serve(socket, &mut queue).await,
                None => sleep(RECONNECT_PAUSE).await,
            }
            while let Ok(job) = queue.try_recv() {
                job.fail(StoreError::Down);
            }
            if !queue.is_closed() {
                self.connect().await;
            }
        }
    }

    async fn connect(&self) {
        let socket = self.open_socket().await;
        self.state.lock().socket = socket.map_err(|error| error.to_string());
    }

    async fn open_socket(&self) -> RedisResult<MultiplexedConnection> {
        let config = self.shared.config();
        let timeout = config.timeout + MAX_SILENCE;
        let mut socket = dial(config, &self.node, NodeKind::Data, timeout).await?;
        self.probe(&mut socket).await?;
        Ok(socket)
    }

    async fn probe_until_fault(&self, mut socket: MultiplexedConnection) -> Fault {
        loop {
            sleep(PROBE_PERIOD).await;
            if let Err(error) = self.probe(&mut socket).await {
                return error.into();
            }
        }
    }

    /// Makes sure that the node takes writes, and learns its time and its eviction policy.
    async fn probe(&self, socket: &mut MultiplexedConnection) -> RedisResult<()> {
        let asked = Instant::now();
        let (seconds, micros): (u64, u64) = PROBE.run(socket, |command| command.arg(0)).await?;
        let told = UnixTime::from_micros(seconds * SECOND + micros);
        self.state.lock().clock = NodeClock { told, asked };

        // A user without the right to `INFO` just gets no warning.
        let mut info = redis::cmd("INFO");
        if let Ok(memory) = info.arg("memory").query_async(socket).await {
            self.note_eviction_policy(&memory);
        }
        Ok(())
    }

    fn note_eviction_policy(&self, memory: &InfoDict) {
        let policy: String = memory.get("maxmemory_policy").unwrap_or_default();
        let max_memory: u64 = memory.get("maxmemory").unwrap_or(0);
        let may_evict = policy != "noeviction" && max_memory > 0;
        let was_known = std::mem::replace(&mut self.state.lock().may_evict, may_evict);
        if may_evict && !was_known {
            tracing::warn!(node = %self.node, policy, "when full, Redis will evict quotas and so reset them; set maxmemory-policy to noeviction");
        }
    }

    /// Sends batches until the socket fails or the queue is closed.
    ///
    /// There is no timer. A lone job leaves at once, and jobs that arrive while the batches in
    /// flight are at their limit leave together.
    async fn serve(&self, socket: MultiplexedConnection, queue: &mut mpsc::Receiver<Job>) {
        let mut in_flight = FuturesUnordered::new();
        let mut probing = pin!(self.probe_until_fault(socket.clone()));
        let fault = loop {
            tokio::select! {
                biased;
                Some(result) = in_flight.next() => {
                    if let Err(fault) = result {
                        break Some(fault);
                    }
                }
                first = queue.recv(), if in_flight.len() < BATCHES_IN_FLIGHT => {
                    let Some(first) = first else { break None };
                    in_flight.push(self.send_all(&socket, self.gather(first, queue)));
                }
                fault = &mut probing => break Some(fault),
            }
        };
        if let Some(fault) = fault {
            self.state.lock().socket = Err(fault.to_string());
            self.shared.trouble.notify_one();
        }
        // Only their replies can tell whether these batches ran.
        while in_flight.next().await.is_some() {}
    }

    /// Takes jobs until the queue is empty or a batch is full. A cluster needs one batch for each
    /// shard, and a single node one for all.
    fn gather(&self, first: Job, queue: &mut mpsc::Receiver<Job>) -> Vec<Load> {
        let now = Instant::now();
        let mut loads = Vec::new();
        let mut next = Some(first);
        while let Some(job) = next.take() {
            let index = if self.clustered {
                job.operation.shard()
            } else {
                0
            };
            loads.resize_with(loads.len().max(index + 1), Load::default);
            let load = &mut loads[index];
            if job.is_wanted(now) {
                load.batch.push(&job.operation);
                load.jobs.push(job);
            } else {
                job.fail(StoreError::Overloaded);
            }
            if !load.batch.is_full() {
                next = queue.try_recv().ok();
            }
        }
        loads.retain(|load| !load.jobs.is_empty());
        loads
    }

    async fn send_all(
        &self,
        socket: &MultiplexedConnection,
        loads: Vec<Load>,
    ) -> Result<(), Fault> {
        let sends = loads
            .into_iter()
            .map(|load| self.send(socket.clone(), load));
        join_all(sends).await.into_iter().collect()
    }

    async fn send(&self, mut socket: MultiplexedConnection, load: Load) -> Result<(), Fault> {
        let Load { batch, jobs } = load;
        let asked = Instant::now();
        let times = self.times_for(&jobs);
        let names = &self.shared.names;
        let sent = CHARGE.run(&mut socket, |command| {
            batch.write_arguments(command, names, times)
        });
        let reply: Vec<Vec<u8>> = match sent.await {
            Ok(reply) => reply,
            Err(error) => return self.fail_batch(jobs, error),
        };

        let operations = jobs.iter().map(|job| &*job.operation);
        let replayed = replay(&batch, operations, times, &reply)?;
        let told = replayed.now.unix();
        self.state.lock().clock = NodeClock { told, asked };
        if let Some(key) = replayed.damaged.first() {
            self.log_damage(*key);
        }
        let replica = &self.shared.backend.replica;
        replica.fallback.remember(replayed.records, replayed.now);
        for (job, result) in jobs.into_iter().zip(replayed.results) {
            replica.refunds.note(&job.operation);
            // A caller who has left will never get the ticket that frees its slots.
            if let Err(Ok(outcome)) = job.answer.send(result)
                && let Some(correction) = job.operation.undo(&outcome, Undo::Slots)
            {
                replica.fallback.backlog.retry(correction);
            }
        }
        Ok(())
    }

    fn times_for(&self, jobs: &[Job]) -> Times {
        if let Some(clock) = self.shared.backend.time.imposed() {
            return Times {
                imposed_now: Some(clock.now()),
                deadline: UnixTime::MAX,
                // Keys expire by Redis's clock, which runs on while the imposed one stands still.
                grace_seconds: 3600,
            };
        }
        let last_deadline = jobs.iter().map(|job| job.deadline).max();
        let last_deadline = last_deadline.unwrap_or_else(Instant::now);
        Times {
            imposed_now: None,
            deadline: self.state.lock().clock.at(last_deadline).unix(),
            grace_seconds: 2,
        }
    }

    /// After an error that does not prove that nothing ran, the jobs are dropped unanswered.
    fn fail_batch(&self, jobs: Vec<Job>, error: RedisError) -> Result<(), Fault> {
        let code = error.code().unwrap_or_default();
        let is_redirect = REDIRECTS.contains(&code);
        if is_redirect || REFUSALS.contains(&code) {
            for job in jobs {
                job.fail(StoreError::Down);
            }
        }
        if is_redirect && self.clustered {
            self.shared.trouble.notify_one();
            return Ok(());
        }
        Err(error.into())
    }

    fn log_damage(&self, key: Key) {
        let logged = &mut self.state.lock().damage_logged;
        if logged.is_some_and(|logged| logged.elapsed() < DAMAGE_LOG_PERIOD) {
            return;
        }
        *logged = Some(Instant::now());
        let mut name = String::new();
        self.shared.names.write(key, &mut name);
        tracing::error!(node = %self.node, key = name, "a record in Redis is damaged, so the calls that need it follow on_failure; delete the key");
    }
}
