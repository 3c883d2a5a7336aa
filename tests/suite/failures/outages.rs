//! Redis frozen, absent, or holding another secret.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use tempfile::TempDir;

use super::replica::{POLICY, passes, until_counting};
use crate::support::client::{Client, descriptor, envoy_call};
use crate::support::process::{Redis, Weir, free_port, write};
use crate::support::within;

async fn assert_each_route_follows_its_rule(client: &Client) {
    let (browse, pay) = tokio::join!(
        passes(client, 500, "route=browse tenant=a"),
        passes(client, 500, "route=pay tenant=b")
    );
    assert_eq!((browse, pay), (200, 0));
    let closed = client.check("route=pay tenant=b").await;
    assert_eq!(
        (closed.refusal(), closed.retry_after()),
        ((503, "store_failure", ""), Some(1))
    );
    assert_eq!(
        client
            .metric("weir_decisions_total cause=store_failure")
            .await,
        1001.0
    );
    assert_eq!(client.metric("weir_decisions_total cause=rate").await, 0.0);
    within(5, "fallback mode shows", async || {
        client.metric("weir_fallback_mode").await == 1.0
    })
    .await;
    assert_eq!(
        (
            client.get("/healthcheck").await.status,
            client.get("/readyz").await.status
        ),
        (200, 200)
    );
}

#[tokio::test]
async fn a_frozen_redis_is_not_waited_for() {
    let redis = Redis::start();
    let weir = Weir::start(POLICY, &["--redis", &redis.url(), "--redis-timeout=50ms"]);
    let client = Client::of(&weir);
    client.get("/readyz").await;
    redis.process.signal(Signal::STOP);
    assert_each_route_follows_its_rule(&client).await;
    // The waits are read from weir's metrics, since other tests compete with this client for the cores.
    assert!(client.metric("weir_store_errors_total kind=timeout").await > 0.0);
    assert_eq!(
        client
            .metric("weir_decision_duration_seconds_bucket le=0.1")
            .await,
        1001.0
    );

    redis.process.signal(Signal::CONT);
    until_counting(&client).await;
    assert_eq!(
        client
            .check("route=pay tenant=b cost=0")
            .await
            .left("hourly"),
        200,
        "calls refused meanwhile are not charged late"
    );
}

#[tokio::test]
async fn the_answer_comes_inside_the_callers_deadline() {
    let redis = Redis::start();
    let weir = Weir::start(POLICY, &["--redis", &redis.url(), "--redis-timeout=30s"]);
    let client = Client::of(&weir);
    until_counting(&client).await;
    redis.process.signal(Signal::STOP);
    for (route, code) in [("browse", 1), ("pay", 2)] {
        let mut call =
            tonic::Request::new(envoy_call([descriptor(&format!("route={route} tenant=a"))]));
        call.metadata_mut()
            .insert("grpc-timeout", "200m".parse().unwrap());
        let started = Instant::now();
        // The client enforces the deadline too, and fails the call if it passes.
        assert_eq!(client.should_rate_limit(call).await.overall_code, code);
        assert!(
            started.elapsed() > Duration::from_millis(100),
            "it gave up on Redis early"
        );
    }
}

#[tokio::test]
async fn weir_starts_without_redis_and_finds_it() {
    let port = free_port();
    let weir = Weir::start(
        POLICY,
        &[
            &format!("--redis=redis://127.0.0.1:{port}"),
            "--redis-timeout=5s",
        ],
    );
    let client = Client::of(&weir);
    assert_each_route_follows_its_rule(&client).await;
    assert!(
        weir.process.output().contains("Redis is unusable")
            && client.get("/readyz").await.text.contains("without Redis")
    );

    let held = client.check("route=browse worker=w").await;
    assert_eq!(passes(&client, 1, "route=browse worker=w").await, 0);
    assert_eq!(
        client
            .post("/v1/finish", serde_json::json!({ "ticket": held.ticket() }))
            .await
            .status,
        200
    );
    assert_eq!(
        passes(&client, 2, "route=browse worker=w").await,
        1,
        "slots work in fallback too"
    );

    let _redis = Redis::start_with(port, &[]);
    until_counting(&client).await;
    assert_eq!(passes(&client, 10, "route=pay user=u").await, 3);
}

#[tokio::test]
async fn each_replica_falls_back_to_its_share() {
    let mut redis = Redis::start();
    let replicas = [(); 2].map(|()| {
        Weir::start(
            POLICY,
            &["--redis", &redis.url(), "--redis-timeout=5s", "--workers=1"],
        )
    });
    let clients = replicas.each_ref().map(Client::of);
    for client in &clients {
        within(5, "the replicas see each other", async || {
            client.metric("weir_replicas").await == 2.0
        })
        .await;
    }
    redis.process.kill();
    for client in &clients {
        assert_eq!(passes(client, 150, "route=browse tenant=a").await, 100);
        assert_eq!(
            passes(client, 5, "route=browse user=u").await,
            2,
            "shares round up"
        );
    }
    let held = clients[0].check("route=browse worker=w").await;
    clients[1]
        .post("/v1/finish", serde_json::json!({ "ticket": held.ticket() }))
        .await;
    within(3, "a slot whose finish went elsewhere lapses", async || {
        clients[0].check("route=browse worker=w").await.passed()
    })
    .await;
}

#[tokio::test]
async fn a_replica_with_another_secret_is_unready() {
    let redis = Redis::start();
    let folder = TempDir::new().unwrap();
    let start = |name: &str, secret: &str| {
        let file = write(folder.path(), name, secret);
        Weir::start(
            POLICY,
            &[
                "--redis",
                &redis.url(),
                "--redis-timeout=5s",
                "--secret-file",
                file.to_str().unwrap(),
            ],
        )
    };
    let first = start("first", "correct horse battery staple");
    assert_eq!(passes(&Client::of(&first), 2, "route=pay user=u").await, 2);
    let same = start("same", "correct horse battery staple\r\n");
    assert_eq!(passes(&Client::of(&same), 2, "route=pay user=u").await, 1);

    for odd in [
        start("other", "another secret altogether"),
        Weir::start(POLICY, &["--redis", &redis.url()]),
    ] {
        let readiness = Client::of(&odd).get("/readyz").await;
        assert_eq!(
            (readiness.status, &*readiness.text),
            (503, "the other replicas use another secret\n")
        );
        assert!(odd.process.output().contains("--secret-file"));
    }
}
