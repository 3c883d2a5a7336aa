//! Keeps one connection alive and feeds it batches.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisError};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::batch::{BadReply, Batch, Times};
use super::script::Script;
use super::{Job, Shared};
use crate::store::{Health, StoreError};
use crate::time::Micros;

static CHARGE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("charge.lua")));
static HEARTBEAT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("heartbeat.lua")));

/// With two, Redis works on one batch while the replica answers the last and gathers the next.
const BATCHES_IN_FLIGHT: usize = 2;
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(1);
const REPLICA_LIFETIME_MS: u64 = 5_000;
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);
/// A connection that is silent for this long beyond the callers' timeout is given up.
const SILENCE: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Redis(#[from] RedisError),
    #[error(transparent)]
    BadReply(#[from] BadReply),
    #[error("the other replicas use another secret")]
    WrongSecret,
}

/// Runs until the store is dropped.
pub async fn run(
    shared: Arc<Shared>,
    mut connection: Option<MultiplexedConnection>,
    mut queue: mpsc::Receiver<Job>,
) {
    while !queue.is_closed() {
        match connection {
            Some(connection) => {
                let served = tokio::select! {
                    served = send_batches(&shared, &connection, &mut queue) => served,
                    fault = keep_beating(&shared, connection.clone()) => Err(fault),
                };
                let Err(fault) = served else { return };
                report(&shared, Err(&fault));
                // Dropping a job tells its caller that the store is down.
                while queue.try_recv().is_ok() {}
            }
            None => sleep(RECONNECT_PAUSE).await,
        }
        connection = connect(&shared).await;
    }
}

pub async fn connect(shared: &Shared) -> Option<MultiplexedConnection> {
    let patience = Some(shared.config.timeout + SILENCE);
    let settings = AsyncConnectionConfig::new().set_response_timeout(patience);
    let attempt = async {
        let client = &shared.config.client;
        let mut connection = client.get_multiplexed_async_connection_with_config(&settings).await?;
        heartbeat(shared, &mut connection).await?;
        Ok(connection)
    };
    let attempt: Result<_, Fault> = attempt.await;
    shared.known.lock().connection = attempt.as_ref().ok().cloned();
    report(shared, attempt.as_ref().map(|_| ()));
    attempt.ok()
}

/// Records the link's health, and logs it when it has changed.
fn report(shared: &Shared, state: Result<(), &Fault>) {
    let health = match state {
        Ok(()) => Health::Up,
        Err(Fault::WrongSecret) => Health::WrongSecret,
        Err(fault) => Health::Down(fault.to_string()),
    };
    if std::mem::replace(&mut shared.known.lock().health, health.clone()) == health {
        return;
    }
    let redis = shared.config.client.get_connection_info().addr();
    match health {
        Health::Up => tracing::info!(%redis, "counting in Redis"),
        Health::Down(cause) => {
            tracing::warn!(%redis, cause, "Redis is unusable; each route's on_failure applies");
        }
        Health::WrongSecret => tracing::error!(
            %redis,
            "this replica's secret is not the one that Redis knows; give all replicas the same --secret-file"
        ),
    }
}

async fn keep_beating(shared: &Shared, mut connection: MultiplexedConnection) -> Fault {
    loop {
        sleep(HEARTBEAT_PERIOD).await;
        if let Err(fault) = heartbeat(shared, &mut connection).await {
            return fault;
        }
    }
}

async fn heartbeat(shared: &Shared, connection: &mut MultiplexedConnection) -> Result<(), Fault> {
    let own = shared.known.lock().secret;
    let offer = own.offer(shared.config.secret.is_some());
    let asked = Instant::now();
    let (now, agreed, replicas): (Micros, String, u64) = HEARTBEAT
        .run(connection, |command| {
            let keys = ["secret", "replicas"].map(|name| shared.meta_key(name));
            command.arg(keys.len()).arg(&keys).arg(&offer);
            command.arg(shared.config.replica).arg(REPLICA_LIFETIME_MS);
        })
        .await?;

    let secret = own.agree(shared.config.secret.is_some(), &agreed);
    let mut known = shared.known.lock();
    known.secret = secret.ok_or(Fault::WrongSecret)?;
    (known.replicas, known.time) = (replicas, (now, asked));
    Ok(())
}

/// There is no timer: a lone call leaves at once, and calls that arrive while the batches in
/// flight are at their limit leave together.
async fn send_batches(
    shared: &Shared,
    connection: &MultiplexedConnection,
    queue: &mut mpsc::Receiver<Job>,
) -> Result<(), Fault> {
    let mut in_flight = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some(sent) = in_flight.next() => sent?,
            first = queue.recv(), if in_flight.len() < BATCHES_IN_FLIGHT => {
                let Some(first) = first else { return Ok(()) };
                let (batch, jobs) = gather(first, queue);
                in_flight.push(send(shared, connection.clone(), batch, jobs));
            }
        }
    }
}

fn gather(first: Job, queue: &mut mpsc::Receiver<Job>) -> (Batch, Vec<Job>) {
    let (mut batch, mut jobs, mut next) = (Batch::default(), Vec::new(), Some(first));
    while let Some(job) = next {
        // A call that nobody waits for is not charged, but a finish still frees its slots.
        if !job.reply.is_closed() || job.group.claim.is_some() {
            batch.push(&job.group);
            jobs.push(job);
        }
        next = if batch.is_full() { None } else { queue.try_recv().ok() };
    }
    (batch, jobs)
}

async fn send(
    shared: &Shared,
    mut connection: MultiplexedConnection,
    batch: Batch,
    jobs: Vec<Job>,
) -> Result<(), Fault> {
    let Some(deadline) = jobs.iter().map(|job| job.deadline).max() else { return Ok(()) };
    let times = if shared.config.impose_clock {
        // Keys expire by Redis's clock, which runs on while the imposed one stands still.
        Times { now: Some(shared.config.clock.now()), not_after: Micros::MAX, grace: 3600 }
    } else {
        Times { now: None, not_after: shared.known.lock().time_at(deadline), grace: 2 }
    };
    let asked = Instant::now();
    let reply: Vec<u8> = CHARGE
        .run(&mut connection, |command| batch.write_arguments(command, &shared.key_prefix, times))
        .await?;
    let (now, outcomes) = batch.outcomes(jobs.iter().map(|job| &*job.group), times, &reply)?;
    shared.known.lock().time = (now, asked);
    for (job, outcome) in jobs.into_iter().zip(outcomes) {
        // The caller may have left by now.
        let _ = job.reply.send(outcome.ok_or(StoreError::Timeout));
    }
    Ok(())
}
