//! A spent caller who goes on calling is refused without Redis, and as Redis would refuse.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::json;
use weir::server::Server;
use weir::store::{DEFAULT_MAX_KEYS, RedisConfig, TimeSource};
use weir::time::{MILLISECOND, SECOND};

use crate::support::client::{Client, descriptor, envoy_call};
use crate::support::fleet::{Cluster, Wire};
use crate::support::process::Weir;
use crate::support::rig::{Rig, StoreKind, TestStore, redis_backend, replica, settings, whole};

const HOURLY: &str =
    "limits: [{ name: guard, rate: 1000/s }, { name: hourly, per: tenant, window: 5/h }]";
const EIGHT: &str = "on_failure: deny\nlimits: [{ name: hourly, per: tenant, window: 8/h }]";
const REPEATED: &str = "weir_repeated_refusals_total";

/// Sends the same call many times, eight at once, and returns how many pass.
async fn flood(client: &Client, calls: usize, call: &str) -> usize {
    let answers =
        stream::iter(0..calls).map(|_| client.should_rate_limit(envoy_call([descriptor(call)])));
    answers
        .buffer_unordered(8)
        .filter(|answer| std::future::ready(answer.overall_code == 1))
        .count()
        .await
}

/// A rig in which every replica refuses tenant a from its refusal cache.
async fn flooded() -> Rig {
    let rig = Rig::start(StoreKind::Redis, HOURLY).await;
    assert_eq!(rig.passes(150, "tenant=a").await, 5);
    for (_, client) in &rig.replicas {
        assert!(client.metric(REPEATED).await > 0.0);
    }
    rig
}

#[tokio::test]
async fn under_a_hundredth_of_a_flood_reaches_redis() {
    let rig = Rig::start(StoreKind::Redis, HOURLY).await;
    let client = rig.next();
    let mut passed = 0;
    for _ in 0..20 {
        passed += flood(client, 500, "tenant=a").await;
        rig.advance(100 * MILLISECOND);
    }
    assert_eq!(passed, 5);
    let batches = rig.store.redis.as_ref().unwrap().calls_of("mget");
    assert!(batches < 100, "{batches}");
    assert!(client.metric(REPEATED).await > 9_900.0);
    assert_eq!(
        client
            .metric("weir_decisions_total result=refused limit=hourly")
            .await,
        9_995.0
    );
    assert!(client.check("tenant=b").await.passed());
}

#[tokio::test]
async fn a_reset_or_a_refund_shows_at_once_here_and_soon_elsewhere() {
    for is_reset in [true, false] {
        let rig = flooded().await;
        let here = rig.next();
        let elsewhere = rig.next();
        let answer = if is_reset {
            here.admin("POST reset", json!({ "attributes": { "tenant": "a" } }))
                .await
        } else {
            let refund = json!({ "domain": "api", "attributes": { "tenant": "a", "cost": 5 } });
            here.post("/v1/refund", refund).await
        };
        assert!(answer.status < 300, "{answer:?}");
        assert_eq!(here.check("tenant=a").await.left("hourly"), 4);
        rig.advance(250 * MILLISECOND);
        assert_eq!(elsewhere.check("tenant=a").await.left("hourly"), 3);
    }
}

#[tokio::test]
async fn a_raised_limit_shows_at_once() {
    let rig = flooded().await;
    rig.set_policy(&HOURLY.replace("5/h", "8/h"));
    assert_eq!(rig.passes(150, "tenant=a").await, 3);
    rig.set("PUT tenants/a/overrides/hourly", json!({ "value": "10/h" }))
        .await;
    assert_eq!(rig.passes(150, "tenant=a").await, 2);
}

#[tokio::test]
async fn what_a_finish_can_free_is_always_asked_for() {
    for limit in [
        "concurrent: 1",
        "window: 1/h, counts: tokens",
        "window: 1/h, outcome: { status: 401 }",
    ] {
        let policy = format!("limits: [{{ name: one, per: tenant, {limit} }}]");
        let rig = Rig::start(StoreKind::Redis, &policy).await;
        let call = "tenant=a tokens=1";
        let first = rig.check(call).await;
        assert_eq!(
            (rig.passes(150, call).await, rig.metric(REPEATED).await),
            (0, 0.0),
            "{limit}"
        );
        rig.finish(&first, "tokens=0 status=200").await;
        assert!(rig.check(call).await.passed(), "{limit}");
    }
}

#[tokio::test]
async fn an_estimate_that_is_given_back_shows_at_once() {
    let rig = Rig::start(StoreKind::Redis, HOURLY).await;
    let estimate = rig.check("tenant=a cost=5").await;
    let client = rig.next();
    assert_eq!(flood(client, 100, "tenant=a").await, 0);
    let finish = json!({ "ticket": estimate.ticket(), "attributes": { "cost": 1 } });
    assert_eq!(client.post("/v1/finish", finish).await.status, 200);
    assert_eq!(flood(client, 100, "tenant=a").await, 4);
}

/// A flooded replica that waits a second for Redis, and the wire between them.
async fn flooded_over_a_wire() -> (TestStore, Wire, Server, Client) {
    let store = TestStore::new(StoreKind::Redis);
    let wire = Wire::to(store.redis.as_ref().unwrap().port).await;
    let mut config = RedisConfig::new(&wire.url(), DEFAULT_MAX_KEYS).unwrap();
    config.timeout = Duration::from_secs(1);
    let backend = redis_backend(config, TimeSource::Imposed(store.clock.clone()));
    let (server, client) = replica(EIGHT, settings(backend)).await;
    assert_eq!(flood(&client, 100, "tenant=a").await, 8);
    (store, wire, server, client)
}

#[tokio::test]
async fn calls_that_wait_for_a_slow_answer_keep_time_for_their_own() {
    let (store, wire, _server, client) = flooded_over_a_wire().await;
    store.clock.advance(300 * MILLISECOND);
    let (_elsewhere, other) = replica(EIGHT, settings(store.backend())).await;
    other
        .admin("POST reset", json!({ "attributes": { "tenant": "a" } }))
        .await;
    wire.delay_replies(350);
    assert_eq!(flood(&client, 8, "tenant=a").await, 8);
}

#[tokio::test]
async fn a_caller_who_leaves_brings_no_refusal_back() {
    let (_store, wire, _server, client) = flooded_over_a_wire().await;
    client
        .admin("POST reset", json!({ "attributes": { "tenant": "a" } }))
        .await;
    wire.delay_replies(200);
    let leaving = tokio::time::timeout(Duration::from_millis(50), flood(&client, 1, "tenant=a"));
    assert!(leaving.await.is_err());
    wire.delay_replies(0);
    assert_eq!(flood(&client, 4, "tenant=a").await, 4);
}

#[tokio::test]
async fn an_earned_allowance_shows_at_once() {
    let policy = "limits:
      - { name: payments, per: tenant, when: { method: POST }, quota: unlimited/30d }
      - { name: reads, per: tenant, when: { method: GET }, quota: 1/30d, earn: { each: 3, from: payments } }";
    let rig = Rig::start(StoreKind::Redis, policy).await;
    assert_eq!(rig.passes(150, "tenant=a method=GET").await, 1);
    rig.check("tenant=a method=POST").await;
    assert_eq!(rig.passes(9, "tenant=a method=GET").await, 2);
}

/// The memory store has no refusal cache, so its answers are the ones that Redis itself would give.
#[tokio::test]
async fn a_flood_gets_the_answers_that_each_call_would() {
    let limits = [
        "rate: 3/s, burst: 2",
        "rate: 3/s, burst: 1, max_delay: 400ms",
        "window: 3/s",
        "window: 3/s, style: fixed",
        "window: 3/s, style: weighted",
        "window: 3/s, block_for: 700ms",
    ];
    let rigs = [
        Rig::start(StoreKind::Redis, HOURLY).await,
        Rig::in_memory(HOURLY).await,
    ];
    let mut random = fastrand::Rng::with_seed(9);
    for (number, limit) in limits.iter().enumerate() {
        let policy = format!("limits: [{{ name: l{number}, per: tenant, {limit} }}]");
        for rig in &rigs {
            rig.set_policy(&policy);
        }
        let repeated = rigs[0].metric(REPEATED).await;
        for call in 0..700 {
            let pause = random.u64(..SECOND / 100);
            let replica = random.usize(..2);
            let mut answers = Vec::new();
            for rig in &rigs {
                rig.advance(pause);
                answers.push(rig.replicas[replica].1.check("tenant=a").await.body);
            }
            assert_eq!(answers[0], answers[1], "{limit}, call {call}");
        }
        assert!(rigs[0].metric(REPEATED).await > repeated + 100.0, "{limit}");
    }
}

#[tokio::test]
async fn a_flood_spares_a_cluster_too() {
    let cluster = Cluster::start(&[]).await;
    let weir = Weir::start(
        &whole(HOURLY),
        &["--redis", &cluster.url(), "--redis-timeout=5s"],
    );
    let client = Client::of(&weir);
    assert_eq!(flood(&client, 3_000, "tenant=a").await, 5);
    assert!(client.metric(REPEATED).await > 2_800.0);
}
