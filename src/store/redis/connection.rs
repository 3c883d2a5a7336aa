//! Keeps one connection to one node alive, and feeds it batches.

use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{InfoDict, RedisError};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::batch::{BadReply, Batch, Times};
use super::config::Node;
use super::script::Script;
use super::{Estimate, Shared};
use crate::store::{Group, Outcome, StoreError, Verdict};
use crate::time::{Micros, SECOND};

static CHARGE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("charge.lua")));
/// The first line has a node refuse the script whenever it could not take a write.
static PROBE: LazyLock<Script> = LazyLock::new(|| Script::new("#!lua\nreturn redis.call('TIME')"));

/// With two, Redis works on one batch while the replica answers the last and gathers the next.
const BATCHES_IN_FLIGHT: usize = 2;
const QUEUE_LENGTH: usize = 65_536;
const PROBE_PERIOD: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);
/// A connection that is silent for this long beyond the callers' timeout is given up.
const SILENCE: Duration = Duration::from_millis(500);

/// Errors that come before a script has run. The first kind is about one slot, not the node.
const REDIRECTS: [&str; 3] = ["MOVED", "ASK", "TRYAGAIN"];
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
    /// Without a connection, calls fail at once instead of waiting.
    connection: Result<MultiplexedConnection, String>,
    time: Estimate,
    may_evict: bool,
}

struct Job {
    group: Arc<Group>,
    deadline: Instant,
    reply: oneshot::Sender<Result<Outcome, StoreError>>,
}

struct Driver {
    shared: Arc<Shared>,
    node: Node,
    clustered: bool,
    state: Arc<Mutex<State>>,
}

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
        let state = State {
            connection: Err(String::new()),
            time: Estimate(0, Instant::now()),
            may_evict: false,
        };
        let driver = Driver {
            shared,
            node: node.clone(),
            clustered,
            state: Arc::new(Mutex::new(state)),
        };
        driver.connect().await;
        let (queue, jobs) = mpsc::channel(QUEUE_LENGTH);
        let link = Self {
            node,
            queue,
            state: driver.state.clone(),
        };
        tokio::spawn(driver.run(jobs));
        Arc::new(link)
    }

    pub fn connection(&self) -> Option<MultiplexedConnection> {
        self.state.lock().connection.as_ref().ok().cloned()
    }

    pub fn fault(&self) -> Option<String> {
        self.state
            .lock()
            .connection
            .as_ref()
            .err()
            .map(|cause| format!("{}: {cause}", self.node))
    }

    pub fn may_evict(&self) -> bool {
        self.state.lock().may_evict
    }

    /// If the answer never comes, the group may have been applied.
    pub fn send(&self, group: Arc<Group>, deadline: Instant) -> Result<Answer, StoreError> {
        if self.state.lock().connection.is_err() {
            return Err(StoreError::Down);
        }
        let (reply, answer) = oneshot::channel();
        match self.queue.try_send(Job {
            group,
            deadline,
            reply,
        }) {
            Ok(()) => Ok(answer),
            Err(TrySendError::Full(_)) => Err(StoreError::Overloaded),
            Err(TrySendError::Closed(_)) => Err(StoreError::Down),
        }
    }
}

impl Job {
    fn answer(self, answer: Result<Outcome, StoreError>) {
        // The caller may have left by now.
        let _ = self.reply.send(answer);
    }
}

impl Driver {
    async fn run(self, mut queue: mpsc::Receiver<Job>) {
        while !queue.is_closed() || !queue.is_empty() {
            let connection = self.state.lock().connection.as_ref().ok().cloned();
            if let Some(connection) = connection {
                self.serve(connection, &mut queue).await;
            } else {
                sleep(RECONNECT_PAUSE).await;
            }
            while let Ok(job) = queue.try_recv() {
                job.answer(Err(StoreError::Down));
            }
            if !queue.is_closed() {
                self.connect().await;
            }
        }
    }

    async fn connect(&self) {
        let attempt = async {
            let mut connection = self
                .shared
                .config
                .connect(&self.node, false, self.shared.config.timeout + SILENCE)
                .await?;
            self.probe(&mut connection).await?;
            Ok(connection)
        };
        let attempt: Result<_, Fault> = attempt.await;
        self.state.lock().connection = attempt.map_err(|fault| fault.to_string());
    }

    async fn keep_probing(&self, mut connection: MultiplexedConnection) -> Fault {
        loop {
            sleep(PROBE_PERIOD).await;
            if let Err(fault) = self.probe(&mut connection).await {
                return fault;
            }
        }
    }

    async fn probe(&self, connection: &mut MultiplexedConnection) -> Result<(), Fault> {
        let asked = Instant::now();
        let (seconds, micros): (u64, u64) =
            PROBE.run(connection, |command| _ = command.arg(0)).await?;
        self.state.lock().time = Estimate(seconds * SECOND + micros, asked);

        // A user without the right to `INFO` just gets no warning.
        let Ok(memory) = redis::cmd("INFO")
            .arg("memory")
            .query_async::<InfoDict>(connection)
            .await
        else {
            return Ok(());
        };
        let policy: String = memory.get("maxmemory_policy").unwrap_or_default();
        let may_evict = policy != "noeviction" && memory.get("maxmemory").unwrap_or(0_u64) > 0;
        if !std::mem::replace(&mut self.state.lock().may_evict, may_evict) && may_evict {
            tracing::warn!(node = %self.node, policy, "when full, Redis will evict quotas and so reset them; set maxmemory-policy to noeviction");
        }
        Ok(())
    }

    /// There is no timer: a lone call leaves at once, and calls that arrive while the batches in
    /// flight are at their limit leave together.
    async fn serve(&self, connection: MultiplexedConnection, queue: &mut mpsc::Receiver<Job>) {
        let (mut in_flight, mut probing) = (
            FuturesUnordered::new(),
            pin!(self.keep_probing(connection.clone())),
        );
        let fault = loop {
            tokio::select! {
                biased;
                Some(sent) = in_flight.next() => {
                    if let Some(fault) = Vec::into_iter(sent).find_map(Result::err) {
                        break Some(fault);
                    }
                }
                first = queue.recv(), if in_flight.len() < BATCHES_IN_FLIGHT => {
                    let Some(first) = first else { break None };
                    let batches = self.gather(first, queue).into_iter().filter(|(_, jobs)| !jobs.is_empty());
                    in_flight.push(join_all(batches.map(|(batch, jobs)| self.send(connection.clone(), batch, jobs))));
                }
                fault = &mut probing => break Some(fault),
            }
        };
        if let Some(fault) = fault {
            self.state.lock().connection = Err(fault.to_string());
            self.shared.trouble.notify_one();
        }
        // Their replies tell whether they ran.
        while in_flight.next().await.is_some() {}
    }

    /// A cluster takes one script call for each shard, and a single node one for all.
    fn gather(&self, first: Job, queue: &mut mpsc::Receiver<Job>) -> Vec<(Batch, Vec<Job>)> {
        let (mut batches, mut next, now) =
            (Vec::<(Batch, Vec<Job>)>::new(), Some(first), Instant::now());
        while let Some(job) = next.take() {
            let place = if self.clustered { job.group.shard() } else { 0 };
            batches.resize_with(batches.len().max(place + 1), Default::default);
            let (batch, jobs) = &mut batches[place];
            // A call that nobody waits for is not charged, but a finish still frees its slots.
            if job.group.is_correction() || (job.deadline > now && !job.reply.is_closed()) {
                batch.push(&job.group);
                jobs.push(job);
            } else {
                job.answer(Err(StoreError::Overloaded));
            }
            if !batch.is_full() {
                next = queue.try_recv().ok();
            }
        }
        batches
    }

    async fn send(
        &self,
        mut connection: MultiplexedConnection,
        batch: Batch,
        jobs: Vec<Job>,
    ) -> Result<(), Fault> {
        let (config, asked) = (&self.shared.config, Instant::now());
        let times = if config.impose_clock {
            // Keys expire by Redis's clock, which runs on while the imposed one stands still.
            Times {
                now: Some(config.clock.now()),
                not_after: Micros::MAX,
                grace: 3600,
            }
        } else {
            let deadline = jobs.iter().map(|job| job.deadline).max().unwrap_or(asked);
            Times {
                now: None,
                not_after: self.state.lock().time.at(deadline),
                grace: 2,
            }
        };
        let reply: Vec<Vec<u8>> = match CHARGE
            .run(&mut connection, |command| {
                batch.write_arguments(command, &self.shared.names, times)
            })
            .await
        {
            Ok(reply) => reply,
            Err(error) => return self.fail(jobs, error),
        };
        let replayed = batch.replay(jobs.iter().map(|job| &*job.group), times, &reply)?;
        self.state.lock().time = Estimate(replayed.now, asked);
        config.fallback.remember(replayed.records, replayed.now);
        for (job, outcome) in jobs.into_iter().zip(replayed.outcomes) {
            config.refunds.note(&job.group);
            // A caller who has left will never get the ticket.
            if let Err(Ok(outcome)) = job.reply.send(outcome.ok_or(StoreError::Late))
                && outcome.verdict == Verdict::Admitted
            {
                config.fallback.retry(job.group.undoing(&outcome, true));
            }
        }
        Ok(())
    }

    fn fail(&self, jobs: Vec<Job>, error: RedisError) -> Result<(), Fault> {
        let code = error.code().unwrap_or_default();
        let is_redirect = REDIRECTS.contains(&code);
        if is_redirect || REFUSALS.contains(&code) {
            jobs.into_iter()
                .for_each(|job| job.answer(Err(StoreError::Down)));
        }
        if is_redirect && self.clustered {
            self.shared.trouble.notify_one();
            return Ok(());
        }
        Err(error.into())
    }
}
