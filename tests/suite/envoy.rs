//! HTTP traffic through a real Envoy, on the files in deploy/envoy/.

use std::time::Instant;

use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::client::Answer;
use crate::support::envoy::{Gateway, token};
use crate::support::{project_file, within};

const FILE: &str = "deploy/envoy/envoy.yaml";

const POLICY: &str = "
domain: api
routes:
  - { name: login, match: POST /v1/login, on_failure: deny }
  - { name: slow, match: /slow }
  - { name: busy, match: /busy }
  - { name: item, match: '/items/{item}' }
limits:
  - { name: hourly, per: tenant, window: 6/h }
  - { name: jobs, per: tenant, routes: slow, concurrent: 1, hold: 1h }
  - { name: guard, routes: busy, window: 1/h }
  - { name: item, per: item, window: 2/h }
  - { name: anonymous, per: remote_address, unless: { tenant: { present: true } }, window: 4/h }";

async fn statuses(gateway: &Gateway, calls: usize, line: &str, tenant: Option<&str>) -> Vec<u16> {
    let mut statuses = Vec::new();
    for _ in 0..calls {
        statuses.push(gateway.send(line, tenant).await.status);
    }
    statuses
}

#[tokio::test]
async fn passes_and_refusals_carry_their_headers() {
    let gateway = Gateway::start(FILE, POLICY).await;
    let passed = gateway.send("GET /", Some("acme")).await;
    assert_eq!(
        (passed.status, &*passed.text, passed.header("content-type")),
        (200, "from the app", Some("text/plain; charset=utf-8"))
    );
    assert_eq!(
        passed.header("ratelimit-policy"),
        Some(r#""hourly";q=6;w=3600"#)
    );
    assert_eq!(passed.header("ratelimit"), Some(r#""hourly";r=5;t=3600"#));

    assert_eq!(
        statuses(&gateway, 6, "GET /", Some("acme")).await,
        [200, 200, 200, 200, 200, 429]
    );
    let refused = gateway.send("GET /", Some("acme")).await;
    assert_eq!(
        (refused.refusal(), refused.header("content-type")),
        ((429, "rate", "hourly"), Some("application/problem+json"))
    );
    assert!((3590..=3660).contains(&refused.retry_after().unwrap()));
    assert!(
        refused
            .header("ratelimit")
            .unwrap()
            .starts_with(r#""hourly";r=0;t="#)
    );
    for replica in &gateway.replicas {
        assert!(
            crate::support::client::Client::of(replica)
                .metric("weir_decisions_total")
                .await
                > 0.0,
            "both replicas serve"
        );
    }

    assert_eq!(
        statuses(&gateway, 2, "GET /busy", Some("birch")).await,
        [200, 503]
    );
}

#[tokio::test]
async fn a_slot_is_freed_when_the_stream_ends() {
    let gateway = Gateway::start(FILE, POLICY).await;
    let holder = tokio::spawn(Answer::to(gateway.request("GET /slow?wait", Some("acme"))));
    gateway.app.until_arrived(1).await;
    assert_eq!(
        gateway.send("GET /slow", Some("acme")).await.refusal(),
        (429, "concurrency", "jobs")
    );
    gateway.app.gate.add_permits(1);
    assert_eq!(holder.await.unwrap().status, 200);
    gateway.until_finished(1).await;

    let leaver = tokio::spawn(Answer::to(gateway.request("GET /slow?wait", Some("acme"))));
    gateway.app.until_arrived(2).await;
    leaver.abort();
    gateway.until_finished(2).await;

    // Neither the refusal nor the hang-up led to a call that was taken for a request.
    let last = gateway.send("GET /slow", Some("acme")).await;
    assert!(
        last.passed()
            && last
                .header("ratelimit")
                .unwrap()
                .starts_with(r#""hourly";r=3;"#),
        "{last:?}"
    );
    assert_eq!(gateway.metric("weir_decisions_total").await, 4.0);
}

#[tokio::test]
async fn forged_headers_gain_nothing() {
    let gateway = Gateway::start(FILE, POLICY).await;
    let mut statuses = Vec::new();
    for attempt in 0..6 {
        let forged = [
            "x-forwarded-for",
            "x-envoy-external-address",
            "x-real-ip",
            "tenant",
            "x-tenant",
            "weir.ticket",
        ];
        let request = forged
            .iter()
            .fold(gateway.request("GET /", None), |request, name| {
                request.header(*name, format!("203.0.113.{attempt}"))
            });
        statuses.push(Answer::to(request).await.status);
    }
    assert_eq!(statuses, [200, 200, 200, 200, 429, 429]);
    assert_eq!(
        Answer::to(
            gateway
                .request("GET /", None)
                .bearer_auth(token("acme", b"not the issuer's key"))
        )
        .await
        .status,
        401
    );
}

#[tokio::test]
async fn a_byte_that_is_not_utf8_is_counted() {
    // The shipped file sends no free-form header, so this test has it send one in place of the path.
    for (header, target) in [
        (None, &b"/items/%FF"[..]),
        (Some(&b"x-item: \xff\r\n"[..]), b"/"),
    ] {
        let changes = [(
            r#"header_name: ":path", descriptor_key: path"#,
            "header_name: x-item, descriptor_key: item".to_owned(),
        )];
        let gateway =
            Gateway::start_changed(FILE, POLICY, if header.is_some() { &changes } else { &[] })
                .await;
        let mut statuses = Vec::new();
        for _ in 0..3 {
            let mut socket =
                tokio::net::TcpStream::connect(gateway.url.trim_start_matches("http://"))
                    .await
                    .unwrap();
            let request = [
                b"GET ",
                target,
                b" HTTP/1.1\r\nhost: api\r\n",
                header.unwrap_or_default(),
                b"\r\n",
            ];
            socket.write_all(&request.concat()).await.unwrap();
            let mut start = [0; 12];
            socket.read_exact(&mut start).await.unwrap();
            statuses.push(String::from_utf8_lossy(&start[9..]).into_owned());
        }
        assert_eq!(statuses, ["200", "200", "429"]);
    }
}

#[tokio::test]
async fn routes_fail_open_or_closed() {
    let mut gateway = Gateway::start(FILE, POLICY).await;
    gateway.redis.process.signal(Signal::STOP);
    // Each of the two replicas admits half of the 6.
    assert_eq!(
        statuses(&gateway, 8, "GET /", Some("acme")).await,
        [200, 200, 200, 200, 200, 200, 429, 429]
    );
    let closed = gateway.send("POST /v1/login", Some("birch")).await;
    assert_eq!(
        (closed.refusal(), closed.retry_after()),
        ((503, "store_failure", ""), Some(1))
    );
    gateway.redis.process.signal(Signal::CONT);
    within(5, "the closed route opens", async || {
        gateway.send("POST /v1/login", Some("birch")).await.passed()
    })
    .await;

    gateway
        .replicas
        .iter_mut()
        .for_each(|replica| replica.process.kill());
    assert_eq!(gateway.send("GET /", Some("acme")).await.status, 200);
    for path in [
        "/v1/login",
        "//v1//login",
        "/V1/Login",
        "/v1/%6cogin",
        "/v1%2Flogin",
        "/v1;a/login",
        "/;/v1/login",
        "/v1/%20login",
        "/v1/payments/p1",
    ] {
        let status = gateway
            .send(&format!("POST {path}"), Some("birch"))
            .await
            .status;
        assert!(status == 503 || status == 404, "{path} got {status}");
    }
}

async fn example() -> Gateway {
    Gateway::start(FILE, &project_file("config/example.yaml")).await
}

#[tokio::test]
async fn the_example_policy_serves_the_example_gateway() {
    let gateway = example().await;
    assert_eq!(
        statuses(&gateway, 2, "GET /v1/reports/sales", None).await,
        [200, 429]
    );
    let paid = gateway.send("POST /v1/payments/p1", Some("acme")).await;
    assert!(
        paid.header("ratelimit")
            .unwrap()
            .starts_with(r#""global-rate";r=1995;"#),
        "{paid:?}"
    );
    gateway.until_finished(1).await;
}

fn left(answer: &Answer, limit: &str) -> u64 {
    let item = answer
        .header("ratelimit")
        .unwrap()
        .split(&format!("\"{limit}\";r="))
        .nth(1)
        .unwrap();
    item.split(';').next().unwrap().parse().unwrap()
}

#[tokio::test]
async fn tokens_are_reserved_and_settled() {
    let gateway = example().await;
    let mut spent = 0;
    // Without an amount that weir can read, the estimate of 4,000 stays.
    for (calls, (query, counted)) in [
        ("tokens=150", 150),
        ("tokens=9000", 9_000),
        ("", 4_000),
        ("tokens=lots", 4_000),
    ]
    .into_iter()
    .enumerate()
    {
        let answer = gateway
            .send(&format!("POST /v1/chat?{query}"), Some("birch"))
            .await;
        assert_eq!(
            (
                left(&answer, "model-tokens"),
                left(&answer, "global-concurrency")
            ),
            (2_996_000 - spent, 99),
            "{query}"
        );
        gateway.until_finished(calls + 1).await;
        spent += counted;
    }
    let leaver = tokio::spawn(Answer::to(
        gateway.request("POST /v1/chat?tokens=1&wait", Some("birch")),
    ));
    gateway.app.until_arrived(5).await;
    leaver.abort();
    gateway.until_finished(5).await;

    let large = gateway
        .send("POST /v1/chat?tokens=5000000", Some("birch"))
        .await;
    assert_eq!(
        left(&large, "model-tokens"),
        2_996_000 - spent - 4_000,
        "hanging up is not free"
    );
    gateway.until_finished(6).await;
    assert_eq!(
        gateway.send("POST /v1/chat", Some("birch")).await.refusal(),
        (429, "rate", "model-tokens")
    );
    assert_eq!(gateway.metric("weir_decisions_total").await, 7.0);
}

#[tokio::test]
async fn only_failed_logins_count() {
    let gateway = example().await;
    for calls in 1..=8 {
        assert_eq!(gateway.send("POST /v1/login", None).await.status, 200);
        gateway.until_finished(calls).await;
    }
    let leaver = tokio::spawn(Answer::to(gateway.request("POST /v1/login?wait", None)));
    gateway.app.until_arrived(9).await;
    leaver.abort();
    gateway.until_finished(9).await;

    // The hang-up counted as a failure, so four guesses are left, however many are sent at once.
    let guesses = join_all((0..20).map(|_| gateway.send("POST /v1/login?status=401", None))).await;
    assert_eq!(
        guesses.iter().filter(|guess| guess.status == 401).count(),
        4
    );
    gateway.until_finished(13).await;
    assert_eq!(
        gateway.send("POST /v1/login", None).await.refusal(),
        (429, "rate", "failed-logins")
    );
}

#[tokio::test]
async fn shaped_calls_are_released_at_the_rate() {
    let gateway = example().await;
    let started = Instant::now();
    let timed = async |_| {
        (
            gateway.send("POST /v1/exports", Some("birch")).await.status,
            started.elapsed().as_millis(),
        )
    };
    let answers = join_all((0..15).map(timed)).await;
    let mut released: Vec<u128> = answers
        .iter()
        .filter(|(status, _)| *status == 200)
        .map(|(_, after)| *after)
        .collect();
    released.sort_unstable();
    assert_eq!(
        (
            released.len(),
            answers.iter().filter(|(status, _)| *status == 429).count()
        ),
        (11, 4),
        "{answers:?}"
    );
    assert!(
        released
            .iter()
            .zip(0..)
            .all(|(after, turn)| *after >= turn * 200),
        "{released:?}"
    );
    assert_eq!(
        gateway.metric("weir_decisions_total result=delayed").await,
        10.0
    );
}
