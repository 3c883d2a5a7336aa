//! Delaying calls instead of refusing them.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::json;
use weir::proto::weir::v1::limiter_client::LimiterClient;
use weir::proto::weir::v1::{Attribute, CheckRequest};
use weir::time::MILLISECOND;

use crate::support::client::{Answer, Client, descriptor, envoy_call, http_client};
use crate::support::process::{Process, Weir, free_port, nginx};
use crate::support::rig::{Rig, StoreKind, TestStore, replica, settings, whole};
use crate::support::within;

on_both_stores!(apps_are_told_their_turn, an_app_can_book_a_far_off_turn);

fn delay(answer: &Answer) -> Option<u64> {
    answer
        .passed()
        .then(|| answer.body["delay_ms"].as_u64().unwrap_or(0))
}

async fn apps_are_told_their_turn(store: StoreKind) {
    let policy = "limits: [{ name: pace, per: user, rate: 10/s, burst: 2, max_delay: 300ms }, { name: daily, per: user, quota: 99/day }]";
    let rig = Rig::start(store, policy).await;
    for expected in [
        Some(0),
        Some(0),
        Some(100),
        Some(200),
        Some(300),
        None,
        None,
    ] {
        assert_eq!(delay(&rig.check("user=a").await), expected);
    }
    rig.advance(130 * MILLISECOND);
    let next = rig.check("user=a").await;
    assert_eq!(
        (delay(&next), next.left("daily")),
        (Some(270), 93),
        "refused calls used nothing"
    );

    let attributes = vec![Attribute {
        key: "user".into(),
        value: "a".into(),
    }];
    rig.advance(200 * MILLISECOND);
    let over_grpc = CheckRequest {
        domain: "api".into(),
        attributes,
        ..CheckRequest::default()
    };
    assert_eq!(
        LimiterClient::new(rig.next().channel.clone())
            .check(over_grpc)
            .await
            .unwrap()
            .into_inner()
            .delay_ms,
        170
    );
}

async fn an_app_can_book_a_far_off_turn(store: StoreKind) {
    let rig = Rig::start(
        store,
        "limits: [{ name: pace, per: user, rate: 1/min, max_delay: 1s, max_queue: 3min }]",
    )
    .await;
    let book = async |most: u64| {
        delay(
            &rig.next()
                .post(
                    "/v1/check",
                    json!({ "domain": "api", "attributes": { "user": "a" }, "max_delay_ms": most }),
                )
                .await,
        )
    };
    assert_eq!(
        (
            delay(&rig.check("user=a").await),
            delay(&rig.check("user=a").await)
        ),
        (Some(0), None)
    );
    for (most, expected) in [
        (59_999, None),
        (60_000, Some(60_000)),
        (u64::MAX, Some(120_000)),
        (u64::MAX, Some(180_000)),
        (u64::MAX, None),
    ] {
        assert_eq!(book(most).await, expected);
    }
}

const SLOW: &str = "limits: [{ name: pace, per: user, rate: 1/h, max_delay: 5h }, { name: jobs, per: user, concurrent: 9 }]";

#[tokio::test]
async fn a_gateway_is_held_only_within_its_deadline() {
    let rig = Rig::in_memory(SLOW).await;
    for code in [1, 2] {
        let mut call = tonic::Request::new(envoy_call([descriptor("user=a")]));
        call.set_timeout(Duration::from_secs(3000));
        assert_eq!(rig.next().should_rate_limit(call).await.overall_code, code);
    }
    assert_eq!(
        delay(&rig.check("user=a").await),
        Some(3_600_000),
        "the refused call took no turn"
    );
}

#[tokio::test]
async fn held_calls_are_bounded_and_leavers_free_their_slots() {
    let mut settings = settings(TestStore::new(StoreKind::Memory).backend());
    settings.max_held = 2;
    let (_server, client) = replica(SLOW, settings).await;
    let call = |user: &str| {
        let client = client.clone();
        let call = envoy_call([descriptor(user)]);
        tokio::spawn(async move { client.should_rate_limit(call).await.overall_code })
    };
    assert_eq!(call("user=a").await.unwrap(), 1);
    let held = [call("user=a"), call("user=a")];
    within(5, "two calls are held", async || {
        client.metric("weir_held_calls").await == 2.0
    })
    .await;
    assert_eq!(
        (call("user=a").await.unwrap(), call("user=b").await.unwrap()),
        (2, 1)
    );

    for call in &held {
        call.abort();
    }
    within(5, "their slots are free", async || {
        client.check("user=a cost=9").await.status == 429
            && client.metric("weir_finishes_total").await == 2.0
    })
    .await;
    assert_eq!(client.check("user=a").await.left("jobs"), 7);
}

/// What a server did with a burst of calls.
#[derive(Debug)]
struct Burst {
    admitted: usize,
    longest_delay_ms: u64,
}

impl Burst {
    /// A refused call has no delay.
    fn of(delays_ms: Vec<Option<u64>>) -> Self {
        Self {
            admitted: delays_ms.iter().flatten().count(),
            longest_delay_ms: delays_ms.into_iter().flatten().max().unwrap_or(0),
        }
    }
}

fn limiting_nginx(port: u16, options: &str) -> Process {
    let site = format!(
        "limit_req_zone $server_port zone=all:1m rate=10r/s;
         server {{ listen 127.0.0.1:{port}; location / {{ limit_req zone=all {options}; limit_req_status 429; empty_gif; }} }}"
    );
    Process::start(|folder| nginx(folder, &site)).listening(port)
}

/// nginx has only the real clock, so this test takes real time.
#[tokio::test]
async fn the_documented_equivalents_admit_what_nginx_does() {
    let docs = crate::support::project_file("docs/shaping.md");
    let compare = async |options: &str, equivalent: &str| {
        assert!(
            docs.lines()
                .any(|line| line.contains(&format!("{options}`")) && line.contains(equivalent)),
            "{options} is not documented"
        );
        let port = free_port();
        let http = http_client();
        let _nginx = limiting_nginx(port, options);
        let weir = Weir::start(
            &whole(&format!(
                "limits: [{{ name: all, per: user, {equivalent} }}]"
            )),
            &[],
        );
        let client = Client::of(&weir);
        client.get("/readyz").await;
        let burst = async |(after, calls): (u64, usize)| {
            tokio::time::sleep(Duration::from_millis(after)).await;
            let sent = Instant::now();
            let to_nginx = async |_| {
                Answer::to(http.get(format!("http://127.0.0.1:{port}/")))
                    .await
                    .passed()
                    .then(|| sent.elapsed().as_millis() as u64)
            };
            let to_weir = async |_| delay(&client.check("user=a").await);
            let (by_nginx, by_weir) = tokio::join!(
                join_all((0..calls).map(to_nginx)),
                join_all((0..calls).map(to_weir))
            );
            (Burst::of(by_nginx), Burst::of(by_weir))
        };
        let bursts =
            join_all([(0, 30), (550, 15), (1_850, 5), (2_250, 30), (5_000, 25)].map(burst)).await;
        // The first and the last burst meet an empty bucket.
        for (_, by_weir) in [&bursts[0], &bursts[4]] {
            assert_eq!(by_weir.admitted, 21, "{options}: {bursts:?}");
        }
        for (by_nginx, by_weir) in &bursts {
            let calls_apart = by_nginx.admitted.abs_diff(by_weir.admitted);
            let ms_apart = by_nginx.longest_delay_ms.abs_diff(by_weir.longest_delay_ms);
            assert!(calls_apart <= 1 && ms_apart < 300, "{options}: {bursts:?}");
        }
        println!("{options}: by nginx and by weir: {bursts:?}");
    };
    compare("burst=20 nodelay", "rate: 10/s, burst: 21").await;
    compare("burst=20", "rate: 10/s, burst: 1, max_delay: 2s").await;
}
