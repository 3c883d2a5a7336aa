//! Calls that were decided without Redis are finished once it answers again.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::client::{Answer, Client};
use crate::support::fleet::{Cluster, Wire};
use crate::support::process::{Redis, Weir, free_port};
use crate::support::within;

const QUOTAS: &str = "
domain: api
limits:
  - { name: rolling, per: tenant, quota: 100000/30d, counts: n }
  - { name: yearly, per: tenant, quota: 100000/year, counts: n }";

/// What Redis has counted for each limit. It is empty while Redis cannot be asked.
async fn counts(client: &Client) -> Vec<u64> {
    let usage = client.admin("GET tenants/a/usage", Value::Null).await;
    let limits = usage.body["limits"].as_array().into_iter().flatten();
    let counts = limits.filter_map(|limit| limit["current"]["used"].as_u64());
    counts.collect()
}

async fn until_all_are(client: &Client, expected: u64) {
    within(30, "Redis has the counts", async || {
        let counts = counts(client).await;
        !counts.is_empty() && counts.iter().all(|count| *count == expected)
    })
    .await;
}

async fn finish(client: &Client, checked: &Answer, amount: u64) {
    let report = json!({ "ticket": checked.ticket(), "attributes": { "n": amount } });
    assert_eq!(client.post("/v1/finish", report).await.status, 200);
}

#[tokio::test]
async fn a_refund_finds_the_estimate_that_a_late_check_counted() {
    let redis = Redis::start();
    let wire = Wire::to(redis.port).await;
    let window = "{ name: sliding, per: tenant, window: 100000/h, counts: n }";
    let policy = format!("{QUOTAS}\n  - {window}");
    let weir = Weir::start(&policy, &["--redis", &wire.url(), "--redis-timeout=150ms"]);
    let client = Client::of(&weir);
    wire.delay_replies(250);
    let checked = client.check("tenant=a n=400").await;
    wire.delay_replies(0);
    assert_eq!(checked.body["degraded"], true);
    until_all_are(&client, 400).await;

    finish(&client, &checked, 100).await;
    until_all_are(&client, 100).await;
}

#[tokio::test]
async fn a_check_that_redis_never_saw_returns_nobody_elses_use() {
    let redis = Redis::start();
    let wire = Wire::to(redis.port).await;
    let weir = Weir::start(QUOTAS, &["--redis", &wire.url(), "--redis-timeout=250ms"]);
    let client = Client::of(&weir);
    let charge = json!({ "domain": "api", "attributes": { "tenant": "a", "n": 35_000 } });
    assert_eq!(client.post("/v1/charge", charge).await.status, 200);

    wire.go_half_open();
    wire.point_at(free_port());
    let lost = client.check("tenant=a n=40000").await;
    assert_eq!(lost.body["degraded"], true);
    within(5, "the connection is given up", async || {
        client.metric("weir_fallback_mode").await == 1.0
    })
    .await;
    wire.point_at(redis.port);
    within(10, "Redis is back", async || {
        client.check("tenant=b").await.body["degraded"] != true
    })
    .await;
    // The admin port and the backlog have a connection of their own, which waits 5 s at each step.
    within(40, "the admin port reaches Redis", async || {
        !counts(&client).await.is_empty()
    })
    .await;
    assert_eq!(counts(&client).await, [35_000; 2]);

    // The excess of a second call shows when the backlog has been delivered.
    finish(&client, &lost, 0).await;
    wire.delay_replies(350);
    let late = client.check("tenant=a n=1").await;
    wire.delay_replies(0);
    finish(&client, &late, 7).await;
    until_all_are(&client, 35_007).await;
}

/// A cluster whose node with the capacity limit is frozen, and a tenant whose keys are elsewhere.
struct FrozenGuard {
    cluster: Cluster,
    node: usize,
    _weir: Weir,
    client: Client,
    tenant: String,
}

impl FrozenGuard {
    async fn start(policy: &str) -> Self {
        let cluster = Cluster::start(&[]).await;
        let weir = Weir::start(
            policy,
            &["--redis", &cluster.url(), "--redis-timeout=400ms"],
        );
        let client = Client::of(&weir);
        assert!(client.check("n=1").await.passed());
        let has_counters = |node: &usize| !cluster.counters(*node).is_empty();
        let node = (0..3).find(has_counters).unwrap();
        for number in 0..30 {
            let tenant = format!("t{number}");
            let before = cluster.counters(node).len();
            assert!(client.check(&format!("tenant={tenant}")).await.passed());
            if cluster.counters(node).len() == before {
                cluster.0[node].process.signal(Signal::STOP);
                return Self {
                    cluster,
                    node,
                    _weir: weir,
                    client,
                    tenant,
                };
            }
        }
        panic!("all tenants are on one node");
    }

    fn thaw(&self) {
        self.cluster.0[self.node].process.signal(Signal::CONT);
    }
}

#[tokio::test]
async fn a_slow_capacity_shard_closes_no_route_and_loses_no_excess() {
    let policy = "
domain: api
on_failure: deny
limits:
  - { name: guard, quota: 100000/year, counts: n }
  - { name: monthly, per: tenant, quota: 100/month }
  - { name: jobs, per: tenant, concurrent: 5 }";
    let frozen = FrozenGuard::start(policy).await;
    let client = &frozen.client;
    let checked = client
        .check(&format!("tenant={} n=4000", frozen.tenant))
        .await;
    assert_eq!(checked.status, 200);
    let renewal = json!({ "ticket": checked.ticket() });
    assert_eq!(client.post("/v1/renew", renewal).await.status, 200);
    frozen.thaw();
    assert_eq!(checked.left("monthly"), 98);

    finish(client, &checked, 9_000).await;
    within(10, "the guard has counted it all", async || {
        let explained = client
            .admin("POST explain", json!({ "attributes": {} }))
            .await;
        explained.body["limits"][0]["remaining"] == 100_000 - 9_001
    })
    .await;
}
