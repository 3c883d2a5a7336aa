//! The calls of a soak, and the checks on them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::faults::Fault;
use crate::support::client::{Client, attributes};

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
const PATIENCE: Duration = Duration::from_secs(2);

struct Call {
    number: usize,
    sent: Instant,
    took: Duration,
    /// None if there was no answer.
    passed: Option<bool>,
    degraded: bool,
}

pub struct History(Vec<Call>);

impl Call {
    fn is_tenants(&self) -> bool {
        self.number.is_multiple_of(4)
    }

    async fn make(number: usize, clients: [Client; 3]) -> Self {
        let mut call = Self {
            number,
            sent: Instant::now(),
            took: PATIENCE,
            passed: None,
            degraded: false,
        };
        let route = if (number / 4).is_multiple_of(2) {
            "open"
        } else {
            "closed"
        };
        let caller = if call.is_tenants() {
            format!("tenant=t{number}")
        } else {
            format!("user=u{}", number / CALLS_OF_A_USER)
        };
        let post = async |client: &Client, path: &str, body: Value| {
            let request = client
                .http
                .post(format!("{}{path}", client.http_url))
                .timeout(PATIENCE)
                .json(&body);
            request.send().await.ok()?.json::<Value>().await.ok()
        };
        let check = json!({ "domain": "api", "attributes": attributes(&format!("route={route} {caller}")) });
        let Some(answer) = post(&clients[number % 3], "/v1/check", check).await else {
            return call;
        };
        (call.took, call.passed, call.degraded) = (
            call.sent.elapsed(),
            answer["allowed"].as_bool(),
            answer["degraded"] == true,
        );
        if let Some(ticket) = answer.get("ticket") {
            tokio::time::sleep(Duration::from_millis(50)).await;
            call.passed = post(
                &clients[(number + 1) % 3],
                "/v1/finish",
                json!({ "ticket": ticket }),
            )
            .await
            .and(call.passed);
        }
        call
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
        let (mut pace, mut calls) = (tokio::time::interval(GAP), JoinSet::new());
        while pace.tick().await < until.into() {
            calls.spawn(Call::make(calls.len(), clients.clone()));
        }
        let mut calls = calls.join_all().await;
        calls.sort_by_key(|call| call.number);
        Self(calls)
    }

    /// Prints the figures, and returns whether every check held.
    pub async fn judge(
        &self,
        name: &str,
        client: &Client,
        faults: &[Fault],
        memory: &[f64],
    ) -> bool {
        let stored =
            stream::iter(self.0.iter().filter(|call| call.is_tenants())).map(async |call| {
                let mut usage = Value::Null;
                crate::support::within(30, "usage is readable", async || {
                    usage = client
                        .admin(&format!("GET tenants/t{}/usage", call.number), Value::Null)
                        .await
                        .body;
                    usage["limits"].is_array()
                })
                .await;
                (
                    call,
                    [0, 1].map(|limit| usage["limits"][limit]["current"]["used"].as_u64().unwrap()),
                )
            });
        let stored: Vec<_> = stored.buffered(32).collect().await;
        let count = |holds: &dyn Fn(&Call, u64, u64) -> bool| {
            stored
                .iter()
                .filter(|(call, [charged, held])| holds(call, *charged, *held))
                .count()
        };
        let is_exact = |call: &Call| !call.degraded && !call.may_be_lost(faults);

        let (mut users, mut miscounted, mut past_bound, mut most_admitted) = (0, 0, 0, 0);
        for calls in self.0.chunks_exact(CALLS_OF_A_USER) {
            let calls: Vec<_> = calls.iter().filter(|call| !call.is_tenants()).collect();
            let admitted = calls
                .iter()
                .filter(|call| call.passed == Some(true))
                .count();
            let is_healthy = calls.iter().all(|call| is_exact(call));
            let lost = if calls.iter().any(|call| call.may_be_lost(faults)) {
                LIMIT
            } else {
                0
            };
            users += usize::from(is_healthy);
            miscounted += usize::from(is_healthy && admitted != LIMIT);
            past_bound += usize::from(admitted > 2 * LIMIT + 3 + lost);
            most_admitted = most_admitted.max(admitted);
        }
        let peak = |part: &[f64]| part.iter().copied().fold(0.0, f64::max);
        let (early, late) = (
            peak(&memory[..memory.len() / 2]),
            peak(&memory[memory.len() / 2..]),
        );

        let failures = [
            (
                "unanswered calls",
                self.0.iter().filter(|call| call.passed.is_none()).count(),
            ),
            ("double charges", count(&|_, charged, _| charged > 1)),
            (
                "exact calls that were not charged",
                count(&|call, charged, _| is_exact(call) && charged == 0),
            ),
            (
                "leaked slots",
                count(&|call, _, held| is_exact(call) && held > 0),
            ),
            ("users miscounted while the store was healthy", miscounted),
            ("users admitted past the bound", past_bound),
            (
                "growth of memory by over a quarter",
                usize::from(late > early * 1.25),
            ),
        ];
        let mut injected = BTreeMap::<_, usize>::new();
        faults
            .iter()
            .for_each(|fault| *injected.entry(fault.name).or_default() += 1);
        println!("\n{name}: {injected:?}");
        println!(
            "  calls: {}, of which {} without the store",
            self.0.len(),
            self.0.iter().filter(|call| call.degraded).count()
        );
        println!(
            "  slowest answer: {:?}",
            self.0.iter().map(|call| call.took).max().unwrap()
        );
        println!(
            "  users with a healthy store: {users}; most admitted of {LIMIT}: {most_admitted}"
        );
        println!(
            "  slots left to lapse after a lost reply or a failover: {}",
            count(&|call, _, held| !is_exact(call) && held > 0)
        );
        println!(
            "  passed without the store and never charged: {}",
            count(&|call, charged, _| call.degraded && call.passed == Some(true) && charged == 0)
        );
        println!("  peak MiB of a replica: {early:.0} in the first half, {late:.0} in the second");
        failures
            .iter()
            .for_each(|(what, count)| println!("  {what}: {count}"));
        users > 0 && failures.iter().all(|(_, count)| *count == 0)
    }
}
