//! The calls of a soak, and the checks on them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::faults::Fault;
use crate::support::client::{Client, attributes};
use crate::support::within;

/// Each tenant makes one call, so a count above 1 is a double charge. Each user makes more calls
/// than its limit allows.
pub const POLICY: &str = "
domain: api
routes: [{ name: open }, { name: closed, on_failure: deny }]
limits:
  - { name: guard, rate: 100000/s }
  - { name: once, per: tenant, quota: 1000/year }
  - { name: slot, per: tenant, concurrent: 1, hold: 1h }
  - { name: contended, per: user, window: 100/h }";

const LIMIT: usize = 100;
const CALLS_OF_A_USER: usize = 400;
const GAP: Duration = Duration::from_millis(4);
const TIMEOUT: Duration = Duration::from_secs(2);

struct CallRecord {
    number: usize,
    sent: Instant,
    took: Duration,
    /// None if there was no answer.
    passed: Option<bool>,
    degraded: bool,
}

struct Stored {
    charged: u64,
    slots_held: u64,
}

/// How the users fared against their limit.
#[derive(Default)]
struct Users {
    /// Those whose calls were all exact.
    healthy: usize,
    /// The healthy ones who were not admitted exactly `LIMIT` times.
    miscounted: usize,
    /// Those who were admitted more often than even faults excuse.
    past_bound: usize,
    most_admitted: usize,
}

pub struct History(Vec<CallRecord>);

impl CallRecord {
    fn is_by_tenant(&self) -> bool {
        self.number.is_multiple_of(4)
    }

    async fn make(number: usize, clients: [Client; 3]) -> Self {
        let mut call = Self {
            number,
            sent: Instant::now(),
            took: TIMEOUT,
            passed: None,
            degraded: false,
        };
        let route = if (number / 4).is_multiple_of(2) {
            "open"
        } else {
            "closed"
        };
        let caller = if call.is_by_tenant() {
            format!("tenant=t{number}")
        } else {
            format!("user=u{}", number / CALLS_OF_A_USER)
        };
        let post = async |client: &Client, path: &str, body: Value| {
            let request = client
                .http
                .post(format!("{}{path}", client.http_url))
                .timeout(TIMEOUT)
                .json(&body);
            request.send().await.ok()?.json::<Value>().await.ok()
        };
        let check = json!({ "domain": "api", "attributes": attributes(&format!("route={route} {caller}")) });
        let Some(answer) = post(&clients[number % 3], "/v1/check", check).await else {
            return call;
        };
        call.took = call.sent.elapsed();
        call.passed = answer["allowed"].as_bool();
        call.degraded = answer["degraded"] == true;
        if let Some(ticket) = answer.get("ticket") {
            tokio::time::sleep(Duration::from_millis(50)).await;
            let finish = json!({ "ticket": ticket });
            let other_replica = &clients[(number + 1) % 3];
            if post(other_replica, "/v1/finish", finish).await.is_none() {
                call.passed = None;
            }
        }
        call
    }

    /// Whether Redis decided the call, and has kept what it wrote.
    fn is_exact(&self, faults: &[Fault]) -> bool {
        !self.degraded && !self.may_be_lost(faults)
    }

    /// Reads what the store holds for the tenant who made this call.
    async fn stored(&self, client: &Client) -> Stored {
        let line = format!("GET tenants/t{}/usage", self.number);
        let mut usage = Value::Null;
        within(30, "usage is readable", async || {
            usage = client.admin(&line, Value::Null).await.body;
            usage["limits"].is_array()
        })
        .await;
        let used = |limit: usize| usage["limits"][limit]["current"]["used"].as_u64().unwrap();
        Stored {
            charged: used(0),
            slots_held: used(1),
        }
    }

    fn may_be_lost(&self, faults: &[Fault]) -> bool {
        faults
            .iter()
            .filter_map(|fault| fault.lossy.as_ref())
            .any(|lossy| lossy.contains(&self.sent))
    }
}

impl History {
    pub async fn record(clients: [Client; 3], until: Instant) -> Self {
        let mut pace = tokio::time::interval(GAP);
        let mut calls = JoinSet::new();
        while pace.tick().await < until.into() {
            calls.spawn(CallRecord::make(calls.len(), clients.clone()));
        }
        let mut calls = calls.join_all().await;
        calls.sort_by_key(|call| call.number);
        Self(calls)
    }

    fn count(&self, holds: impl Fn(&CallRecord) -> bool) -> usize {
        self.0.iter().filter(|call| holds(call)).count()
    }

    fn users(&self, faults: &[Fault]) -> Users {
        let mut users = Users::default();
        for calls in self.0.chunks_exact(CALLS_OF_A_USER) {
            let calls: Vec<_> = calls.iter().filter(|call| !call.is_by_tenant()).collect();
            let admitted = calls
                .iter()
                .filter(|call| call.passed == Some(true))
                .count();
            if calls.iter().all(|call| call.is_exact(faults)) {
                users.healthy += 1;
                users.miscounted += usize::from(admitted != LIMIT);
            }
            // Redis may admit the limit, and so may the three replicas between them, each with its
            // share rounded up. A failover may lose the count, which then starts again.
            let mut bound = 2 * LIMIT + 3;
            if calls.iter().any(|call| call.may_be_lost(faults)) {
                bound += LIMIT;
            }
            users.past_bound += usize::from(admitted > bound);
            users.most_admitted = users.most_admitted.max(admitted);
        }
        users
    }

    /// Prints the figures, and returns whether every check held.
    pub async fn judge(
        &self,
        name: &str,
        client: &Client,
        faults: &[Fault],
        memory: &[f64],
    ) -> bool {
        let by_tenants = stream::iter(self.0.iter().filter(|call| call.is_by_tenant()));
        let reads = by_tenants.map(async |call| (call, call.stored(client).await));
        let tenants: Vec<_> = reads.buffered(32).collect().await;
        let count_tenants = |holds: &dyn Fn(&CallRecord, &Stored) -> bool| {
            tenants
                .iter()
                .filter(|(call, stored)| holds(call, stored))
                .count()
        };
        let users = self.users(faults);
        let (first_half, second_half) = memory.split_at(memory.len() / 2);
        let early = first_half.iter().copied().fold(0.0, f64::max);
        let late = second_half.iter().copied().fold(0.0, f64::max);

        let mut injected = BTreeMap::<_, usize>::new();
        for fault in faults {
            *injected.entry(fault.name).or_default() += 1;
        }
        let degraded = self.count(|call| call.degraded);
        let slowest = self.0.iter().map(|call| call.took).max().unwrap();
        let lapsing =
            count_tenants(&|call, stored| !call.is_exact(faults) && stored.slots_held > 0);
        let free = count_tenants(&|call, stored| {
            call.degraded && call.passed == Some(true) && stored.charged == 0
        });
        println!("\n{name}: {injected:?}");
        println!(
            "  calls: {}, of which {degraded} without the store",
            self.0.len()
        );
        println!("  slowest answer: {slowest:?}");
        println!(
            "  users with a healthy store: {}; most admitted of {LIMIT}: {}",
            users.healthy, users.most_admitted
        );
        println!("  slots left to lapse after a lost reply or a failover: {lapsing}");
        println!("  passed without the store and never charged: {free}");
        println!("  peak MiB of a replica: {early:.0} in the first half, {late:.0} in the second");

        let failures = [
            ("unanswered calls", self.count(|call| call.passed.is_none())),
            (
                "double charges",
                count_tenants(&|_, stored| stored.charged > 1),
            ),
            (
                "exact calls that were not charged",
                count_tenants(&|call, stored| call.is_exact(faults) && stored.charged == 0),
            ),
            (
                "leaked slots",
                count_tenants(&|call, stored| call.is_exact(faults) && stored.slots_held > 0),
            ),
            (
                "users miscounted while the store was healthy",
                users.miscounted,
            ),
            ("users admitted past the bound", users.past_bound),
            (
                "growth of memory by over a quarter",
                usize::from(late > early * 1.25),
            ),
        ];
        for (what, count) in failures {
            println!("  {what}: {count}");
        }
        users.healthy > 0 && failures.iter().all(|(_, count)| *count == 0)
    }
}
