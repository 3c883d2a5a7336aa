//! The Rust client, the embedded limiter and the tower layer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Extension;
use axum::body::Body;
use axum::routing::get;
use tokio::sync::Notify;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use weir::client::{Call, Client, LimitLayer, Unreachable};

use crate::support::client::{Answer, http_client};
use crate::support::process::{Redis, Weir, free_port};
use crate::support::rig::{parse, patient, whole};
use crate::support::within;

const POLICY: &str = "
    routes: [{ name: paced, match: /paced }, { name: busy, match: /busy }]
    limits:
      - { name: hourly, per: tenant, window: 6/h }
      - { name: jobs, per: tenant, concurrent: 1, hold: 1h }
      - { name: tokens, per: tenant, window: 1000/h, counts: tokens, reserve: 400 }
      - { name: pace, per: user, routes: paced, rate: 5/s, burst: 1, max_delay: 1s, max_queue: 1h }
      - { name: guard, routes: busy, window: 1/h }";

fn remote(weir: &Weir) -> Client {
    Client::connect(&format!("http://127.0.0.1:{}", weir.grpc), "api")
        .unwrap()
        .timeout(Duration::from_secs(5))
}

fn acme() -> Call {
    Call::new().with("tenant", "acme")
}

#[tokio::test]
async fn a_permit_finishes_and_settles_over_every_transport() {
    let weir = Weir::start(&whole(POLICY), &[]);
    let redis = Redis::start();
    let in_memory = Client::embedded(parse(POLICY), "api", None).await.unwrap();
    let on_redis = Client::embedded(parse(POLICY), "api", Some(patient(&redis)))
        .await
        .unwrap();
    for client in
        [remote(&weir), in_memory, on_redis].map(|client| client.timeout(Duration::from_secs(5)))
    {
        let mut first = client.check(acme()).await.unwrap();
        let refusal = client.check(acme()).await.unwrap_err();
        assert_eq!(
            (
                refusal.status.as_u16(),
                &*refusal.reason,
                refusal.limit.as_deref()
            ),
            (429, "concurrency", Some("jobs"))
        );
        first.renew().await.unwrap();
        first.report("tokens", 150);
        first.finish().await.unwrap();

        let mut second = client.check(acme()).await.unwrap();
        assert!(
            second.headers()["ratelimit"]
                .to_str()
                .unwrap()
                .contains(r#""tokens";r=450;"#)
        );
        second.report("tokens", 50);
        drop(second);
        within(5, "a dropped permit is finished", async || {
            client.check(acme().with("tokens", 800)).await.is_ok()
        })
        .await;

        let paced = Call::new().with("user", "u").with("route", "paced");
        let started = Instant::now();
        client.check(paced.clone()).await.unwrap();
        client.check(paced.clone()).await.unwrap();
        assert!(started.elapsed() >= Duration::from_millis(200));
        let booked = futures_util::future::try_join_all(
            (0..20).map(|_| client.book(paced.clone(), Duration::from_secs(60))),
        )
        .await;
        assert!(
            booked
                .unwrap()
                .iter()
                .any(|permit| permit.delay() > Duration::from_secs(3))
        );
    }

    let server = Weir::start(
        &whole(POLICY),
        &["--redis", &redis.url(), "--redis-timeout=5s"],
    );
    assert_eq!(
        remote(&server).check(acme()).await.unwrap_err().reason,
        "rate",
        "the embedded limiter is one more replica"
    );
    assert!(Client::embedded(parse(POLICY), "apj", None).await.is_err());
    let mut mistaken = patient(&redis);
    mistaken.login.password_file = Some("no-such-file".into());
    let error = Client::embedded(parse(POLICY), "api", Some(mistaken))
        .await
        .err()
        .unwrap();
    assert!(error.to_string().contains("no-such-file"), "{error}");
}

#[tokio::test]
async fn an_unreachable_weir_gets_the_chosen_answer() {
    let frozen = Weir::start(&whole(POLICY), &[]);
    frozen.process.signal(rustix::process::Signal::STOP);
    for port in [free_port(), frozen.grpc] {
        let client = Client::connect(&format!("http://127.0.0.1:{port}"), "api").unwrap();
        assert!(client.check(acme()).await.unwrap().headers().is_empty());
        let refusal = client
            .when_unreachable(Unreachable::Deny)
            .check(acme())
            .await
            .unwrap_err()
            .into_response();
        assert_eq!(
            (refusal.status().as_u16(), &refusal.headers()["retry-after"]),
            (503, &"1".parse::<http::HeaderValue>().unwrap())
        );
    }
}

fn by_header(head: &http::request::Parts) -> Call {
    match head.headers.get("x-tenant") {
        Some(tenant) => Call::new().with_bytes("tenant", tenant.as_bytes()),
        None => Call::new(),
    }
}

#[tokio::test]
async fn the_layer_finishes_when_an_axum_body_ends() {
    let weir = Weir::start(&whole(POLICY), &[]);
    let gate = Arc::new(Notify::new());
    let opened = gate.clone();
    let slow = move || {
        let gate = opened.clone();
        let late = futures_util::stream::once(async move {
            gate.notified().await;
            Ok::<_, std::io::Error>("done")
        });
        async {
            (
                Extension(Call::new().with("tokens", 7)),
                Body::from_stream(late),
            )
        }
    };
    let app = axum::Router::new()
        .route("/slow", get(slow))
        .fallback(async || "hello")
        .layer(LimitLayer::new(remote(&weir), by_header));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let http = http_client();
    tokio::spawn(axum::serve(listener, app).into_future());
    let get = |path: &str| http.get(format!("{url}{path}")).header("x-tenant", "acme");

    let streaming = get("/slow").send().await.unwrap();
    let refused = Answer::to(get("/")).await;
    assert_eq!(
        (refused.refusal(), refused.header("content-type")),
        (
            (429, "concurrency", "jobs"),
            Some("application/problem+json")
        )
    );
    gate.notify_one();
    assert_eq!(streaming.text().await.unwrap(), "done");
    within(5, "the slot is free and the amount settled", async || {
        let answer = Answer::to(get("/")).await;
        answer.passed()
            && answer
                .header("ratelimit")
                .unwrap()
                .contains(r#""tokens";r=593;"#)
            && answer.header("content-length") == Some("5")
    })
    .await;
    let busy = async || Answer::to(http.get(format!("{url}/busy"))).await.status;
    assert_eq!((busy().await, busy().await), (200, 503));
}

#[tokio::test]
async fn the_layer_answers_grpc_in_kind() {
    let limiter = Client::embedded(
        parse("limits: [{ name: hourly, per: tenant, window: 1/h }]"),
        "api",
        None,
    )
    .await
    .unwrap();
    let port = free_port();
    let (_reporter, health) = tonic_health::server::health_reporter();
    let mut server = tonic::transport::Server::builder()
        .layer(LimitLayer::new(limiter, |_: &http::request::Parts| acme()));
    tokio::spawn(
        server
            .add_service(health)
            .serve(([127, 0, 0, 1], port).into()),
    );
    within(5, "it listens", async || {
        tokio::net::TcpStream::connect(("127.0.0.1", port))
            .await
            .is_ok()
    })
    .await;

    let mut client = HealthClient::new(crate::support::client::Client::new(port, 0, 0).channel);
    assert!(
        client
            .check(HealthCheckRequest::default())
            .await
            .unwrap()
            .metadata()
            .contains_key("ratelimit")
    );
    let refused = client
        .check(HealthCheckRequest::default())
        .await
        .unwrap_err();
    assert_eq!(
        (
            refused.code(),
            refused
                .metadata()
                .get("retry-after")
                .unwrap()
                .to_str()
                .unwrap()
        ),
        (tonic::Code::ResourceExhausted, "3600")
    );
}

#[tokio::test]
async fn a_check_that_is_given_up_frees_its_slot() {
    let weir = Weir::start(&whole(POLICY), &[]);
    let client = remote(&weir);
    let metrics = crate::support::client::Client::of(&weir);
    assert!(futures_util::FutureExt::now_or_never(client.check(acme())).is_none());
    within(5, "the call is finished", async || {
        metrics.metric("weir_finishes_total").await == 1.0
    })
    .await;
    assert!(client.check(acme()).await.is_ok());
}
