//! One node, and each way in which it fails.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use rustix::process::Signal;
use serde_json::json;
use weir::policy::KeyDigest;

use super::replica::{paid, passes, start, until_counting};
use crate::support::client::{Client, descriptor, envoy_call};
use crate::support::fleet::Wire;
use crate::support::process::{Redis, Weir, free_port};
use crate::support::within;

/// While the fault lasts each route follows its rule. Afterwards counting is exact again, and the
/// quota holds each call that passed once.
async fn assert_survives(url: &str, inject: impl AsyncFnOnce(), heal: impl AsyncFnOnce()) {
    let (_weir, client) = start(&["--redis", url, "--workers=1"]);
    assert_eq!(
        passes(&client, 2, "route=pay user=u tenant=t billed=true").await,
        2
    );
    let held = client.check("route=pay worker=w").await;
    inject().await;
    within(5, "the fault is met", async || {
        client
            .check("route=pay tenant=probe cost=0")
            .await
            .refusal()
            == (503, "store_failure", "")
    })
    .await;
    assert_eq!(
        passes(&client, 5, "route=pay tenant=t billed=true").await,
        0
    );
    assert_eq!(
        passes(&client, 5, "route=browse user=u tenant=t billed=true").await,
        1,
        "it goes on from what it last knew"
    );
    assert_eq!(
        client
            .post("/v1/finish", json!({ "ticket": held.ticket() }))
            .await
            .status,
        503
    );

    heal().await;
    until_counting(&client).await;
    within(5, "the quota and the finish are made up for", async || {
        paid(&client, "t").await.0 == Some(3)
            && client.check("route=pay worker=w cost=0").await.passed()
    })
    .await;
    assert_eq!(passes(&client, 9, "route=pay user=fresh").await, 3);
}

#[tokio::test]
async fn a_freeze() {
    let redis = Redis::start();
    let freeze = async || {
        redis.process.signal(Signal::STOP);
        // A call that is lost with the connection may have run, so weir would not charge it again.
        tokio::time::sleep(Duration::from_secs(2)).await;
    };
    assert_survives(&redis.url(), freeze, async || {
        redis.process.signal(Signal::CONT)
    })
    .await;
}

#[tokio::test]
async fn a_node_that_refuses_writes() {
    let nowhere = free_port().to_string();
    let faults: [[&[&str]; 2]; 3] = [
        [
            &["REPLICAOF", "127.0.0.1", &nowhere],
            &["REPLICAOF", "NO", "ONE"],
        ],
        [
            &["CONFIG", "SET", "maxmemory", "1"],
            &["CONFIG", "SET", "maxmemory", "0"],
        ],
        [
            &["CONFIG", "SET", "min-replicas-to-write", "1"],
            &["CONFIG", "SET", "min-replicas-to-write", "0"],
        ],
    ];
    for [inject, heal] in faults {
        let redis = Redis::start();
        assert_survives(
            &redis.url(),
            async || redis.run(inject),
            async || redis.run(heal),
        )
        .await;
    }
}

#[tokio::test]
async fn a_restart_with_a_slow_load() {
    let options = [
        "--enable-debug-command",
        "yes",
        "--rdbcompression",
        "no",
        "--loading-process-events-interval-bytes",
        "1024",
    ];
    let redis = std::cell::RefCell::new(Redis::start_with(free_port(), &options));
    let url = redis.borrow().url();
    let port = redis.borrow().port;
    let restart = async || {
        redis
            .borrow()
            .run::<()>(&["DEBUG", "POPULATE", "2000", "filler", "1024"]);
        redis.borrow().run::<()>(&["SAVE"]);
        redis
            .borrow_mut()
            .process
            .restart(port, &["--key-load-delay", "30000"]);
        let is_loading = async || {
            redis
                .borrow()
                .try_run::<()>(&["GET", "key"])
                .is_err_and(|error| error.code() == Some("LOADING"))
        };
        within(5, "Redis is loading", is_loading).await;
    };
    assert_survives(&url, restart, async || {
        redis
            .borrow()
            .run(&["CONFIG", "SET", "key-load-delay", "0"])
    })
    .await;
}

#[tokio::test]
async fn reset_connections_and_a_flushed_script_cache() {
    let redis = Redis::start();
    let (_weir, client) = start(&["--redis", &redis.url()]);
    assert_eq!(passes(&client, 4, "route=pay member=m").await, 4);
    redis.run::<()>(&["SCRIPT", "FLUSH"]);
    assert_eq!(
        passes(&client, 3, "route=pay member=m").await,
        3,
        "not one call fails"
    );
    redis.run::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
    let mut passed = 0;
    within(5, "the rest passes", async || {
        let answer = client.check("route=pay member=m").await;
        passed += usize::from(answer.passed());
        answer.status == 429
    })
    .await;
    assert_eq!(passed, 3);
}

#[tokio::test]
async fn a_half_open_connection_is_given_up() {
    let redis = Redis::start();
    let wire = Wire::to(redis.port).await;
    let (_weir, client) = start(&["--redis", &wire.url(), "--workers=1"]);
    assert_eq!(passes(&client, 1, "route=pay user=u").await, 1);
    wire.go_half_open();
    assert_eq!(
        (
            passes(&client, 1, "route=pay user=u").await,
            passes(&client, 1, "route=browse tenant=t").await
        ),
        (0, 1)
    );
    until_counting(&client).await;
    assert_eq!(passes(&client, 9, "route=pay user=u").await, 2);
}

#[tokio::test]
async fn a_call_whose_reply_is_lost_is_not_charged_again() {
    let redis = Redis::start();
    let wire = Wire::to(redis.port).await;
    let (_weir, client) = start(&["--redis", &wire.url(), "--workers=1"]);
    client.check("route=pay tenant=t billed=true").await;
    wire.lose_replies();
    assert_eq!(
        client.check("route=browse tenant=t billed=true").await.body["degraded"],
        true
    );
    until_counting(&client).await;
    // A second charge would come late, so the count is read after a pause, through a new replica.
    let (_other, fresh) = start(&["--redis", &redis.url()]);
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(paid(&fresh, "t").await.0, Some(2));
}

#[tokio::test]
async fn a_reset_just_after_a_timeout_holds_in_the_next_outage() {
    let redis = Redis::start();
    let (_weir, client) = start(&["--redis", &redis.url(), "--workers=1"]);
    assert_eq!(passes(&client, 10, "route=pay member=a").await, 10);
    redis.process.signal(Signal::STOP);
    assert!(client.check("route=browse member=b").await.passed());
    redis.process.signal(Signal::CONT);
    until_counting(&client).await;
    let reset = serde_json::json!({ "attributes": { "member": "a" } });
    assert_eq!(client.admin("POST reset", reset).await.status, 200);
    redis.process.signal(Signal::STOP);
    assert_eq!(passes(&client, 20, "route=browse member=a").await, 10);
}

#[tokio::test]
async fn the_breaker_spares_calls_the_wait() {
    let redis = Redis::start();
    let (_weir, client) = start(&["--redis", &redis.url(), "--workers=1"]);
    until_counting(&client).await;
    redis.process.signal(Signal::STOP);
    within(5, "the breaker opens", async || {
        client.metric("weir_fallback_mode").await == 1.0
    })
    .await;
    assert_eq!(passes(&client, 100, "route=browse tenant=t").await, 100);
    assert_eq!(
        (
            client.metric("weir_store_errors_total kind=down").await,
            client.metric("weir_store_errors_total").await
        ),
        (100.0, 100.0)
    );
}

#[tokio::test]
async fn quota_use_during_an_outage_is_added_afterwards() {
    let redis = Redis::start();
    let (weir, client) = start(&["--redis", &redis.url()]);
    client
        .check("route=browse tenant=spent billed=true cost=120")
        .await;
    client
        .check("route=browse tenant=t billed=true cost=90")
        .await;
    redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_eq!(
        passes(&client, 9, "route=browse tenant=spent billed=true").await,
        0,
        "a spent quota stays spent"
    );
    let estimated = client
        .check("route=browse tenant=t billed=true cost=25")
        .await;
    client
        .post(
            "/v1/finish",
            json!({ "ticket": estimated.ticket(), "attributes": { "cost": 15 } }),
        )
        .await;
    assert_eq!(
        passes(&client, 2, "route=browse tenant=t billed=true").await,
        2
    );
    assert_eq!(
        passes(&client, 1, "route=browse tenant=new billed=true").await,
        1
    );

    redis.run::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    within(5, "Redis has it all", async || {
        paid(&client, "t").await == (Some(107), Some(7))
    })
    .await;
    within(
        5,
        "a tenant that called only meanwhile is exported",
        async || {
            client
                .admin("GET usage", json!({}))
                .await
                .text
                .contains("\"new\"")
        },
    )
    .await;
    let announced =
        |line: &str| line.contains("quota_exhausted") && line.contains(r#""tenant":"t""#);
    within(5, "the crossing is announced", async || {
        weir.process.output().lines().any(announced)
    })
    .await;
}

#[tokio::test]
async fn quota_use_before_the_secret_was_known_is_added_too() {
    let redis = Redis::start();
    let wire = Wire::to(free_port()).await;
    let (_first, client) = start(&["--redis", &redis.url()]);
    client.check("route=pay tenant=t billed=true cost=5").await;
    let (_late, late) = start(&["--redis", &wire.url()]);
    assert!(
        late.check("route=browse tenant=t billed=true cost=110")
            .await
            .passed()
    );
    wire.point_at(redis.port);
    within(5, "Redis has it", async || {
        paid(&client, "t").await == (Some(115), Some(15))
    })
    .await;
}

/// With no time to wait for Redis at all, most calls are decided without it.
#[tokio::test]
async fn a_flood_does_not_switch_limits_off() {
    let redis = Redis::start();
    let weir = Weir::start(
        super::replica::POLICY,
        &["--redis", &redis.url(), "--redis-timeout=1ms"],
    );
    let client = Client::of(&weir);
    let started = Instant::now();
    let calls = stream::iter(0..30_000)
        .map(|_| client.should_rate_limit(envoy_call([descriptor("route=browse tenant=t")])));
    let admitted = calls
        .buffer_unordered(2_000)
        .filter(|answer| std::future::ready(answer.overall_code == 1))
        .count()
        .await;
    let without_redis = client.metric("weir_store_errors_total").await;
    println!(
        "{admitted} admitted of 200; {without_redis} calls were decided without Redis, in {:?}",
        started.elapsed()
    );
    assert!(without_redis > 1_000.0 && (200..=400).contains(&admitted));
}

#[tokio::test]
async fn keys_that_have_not_loaded_get_the_default_plan() {
    let policy = "
domain: api
unloaded_keys: 12/h
limits:
  - { name: hourly, per: tenant, window: 99/h }
  - { name: anonymous, per: remote_address, unless: { tenant: { present: true } }, window: 1/h }
plans: { default: { hourly: 5/h }, pro: { hourly: 50/h } }";
    let redis = Redis::start();
    let first = Weir::start(policy, &["--redis", &redis.url()]);
    Client::of(&first)
        .admin(
            "POST keys",
            json!([{ "digest": KeyDigest::of(b"paying"), "tenant": "acme", "plan": "pro" }]),
        )
        .await;
    let wire = Wire::to(free_port()).await;
    let late = Weir::start(policy, &["--redis", &wire.url(), super::replica::TIMEOUT]);
    let client = Client::of(&late);
    for (key, passed) in [
        ("paying", 5),
        ("invented-1", 5),
        ("invented-2", 2),
        ("invented-3", 0),
    ] {
        assert_eq!(
            passes(
                &client,
                9,
                &format!("api_key={key} remote_address=192.0.2.1")
            )
            .await,
            passed,
            "{key}"
        );
    }
    wire.point_at(redis.port);
    within(5, "the keys load", async || {
        client
            .check("api_key=paying")
            .await
            .header("ratelimit-policy")
            == Some(r#""hourly";q=50;w=3600"#)
    })
    .await;
    assert_eq!(
        passes(&client, 9, "api_key=invented-4 remote_address=192.0.2.2").await,
        1
    );
}

#[tokio::test]
async fn an_eviction_policy_is_warned_of() {
    let redis = Redis::start();
    let (weir, client) = start(&["--redis", &redis.url()]);
    assert_eq!(client.metric("weir_store_may_evict").await, 0.0);
    redis.run::<()>(&[
        "CONFIG",
        "SET",
        "maxmemory",
        "1gb",
        "maxmemory-policy",
        "volatile-lru",
    ]);
    within(5, "the metric shows it", async || {
        client.metric("weir_store_may_evict").await == 1.0
    })
    .await;
    assert!(weir.process.output().contains("volatile-lru"));
}
