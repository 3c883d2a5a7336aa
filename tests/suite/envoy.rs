//! HTTP traffic through a real Envoy, on the files in deploy/envoy/.

use std::time::Instant;

use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::client::{Answer, Client};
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

/// Sends the same request several times, one after another.
async fn statuses(gateway: &Gateway, calls: usize, line: &str, tenant: Option<&str>) -> Vec<u16> {
    let mut statuses = Vec::new();
    for _ in 0..calls {
        statuses.push(gateway.send(line, tenant).await.status);
    }
    statuses
}

/// What the `RateLimit` header says is left of a limit.
fn remaining(answer: &Answer, limit: &str) -> u64 {
    let header = answer.header("ratelimit").unwrap();
    let (_, rest) = header.split_once(&format!("\"{limit}\";r=")).unwrap();
    let (figure, _) = rest.split_once(';').unwrap();
    figure.parse().unwrap()
}

#[tokio::test]
async fn passes_and_refusals_carry_their_headers() {
    let gateway = Gateway::start(FILE, POLICY).await;
    let passed = gateway.send("GET /", Some("acme")).await;
    assert_eq!(passed.status, 200);
    assert_eq!(passed.text, "from the app");
    assert_eq!(
        passed.header("content-type"),
        Some("text/plain; charset=utf-8")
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
    assert_eq!(refused.refusal(), (429, "rate", "hourly"));
    assert_eq!(
        refused.header("content-type"),
        Some("application/problem+json")
    );
    assert!((3590..=3660).contains(&refused.retry_after().unwrap()));
    assert_eq!(remaining(&refused, "hourly"), 0);
    for replica in &gateway.replicas {
        let decisions = Client::of(replica).metric("weir_decisions_total").await;
        assert!(decisions > 0.0, "both replicas serve");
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

    // Three requests count, this one included. The refusal does not, and no finish was taken for one.
    let last = gateway.send("GET /slow", Some("acme")).await;
    assert_eq!(last.status, 200);
    assert_eq!(remaining(&last, "hourly"), 3);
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
        let mut request = gateway.request("GET /", None);
        for name in forged {
            request = request.header(name, format!("203.0.113.{attempt}"));
        }
        statuses.push(Answer::to(request).await.status);
    }
    assert_eq!(statuses, [200, 200, 200, 200, 429, 429]);

    let forged_token = token("acme", b"not the issuer's key");
    let request = gateway.request("GET /", None).bearer_auth(forged_token);
    assert_eq!(Answer::to(request).await.status, 401);
}

/// Sends a request three times as raw bytes, since an HTTP client would refuse or escape them.
async fn statuses_of_raw(gateway: &Gateway, request: &[u8]) -> Vec<String> {
    let address = gateway.url.trim_start_matches("http://");
    let mut statuses = Vec::new();
    for _ in 0..3 {
        let mut socket = TcpStream::connect(address).await.unwrap();
        socket.write_all(request).await.unwrap();
        let mut start = [0; "HTTP/1.1 200".len()];
        socket.read_exact(&mut start).await.unwrap();
        let status = &start["HTTP/1.1 ".len()..];
        statuses.push(String::from_utf8_lossy(status).into_owned());
    }
    statuses
}

#[tokio::test]
async fn a_path_that_is_not_utf8_is_counted() {
    let gateway = Gateway::start(FILE, POLICY).await;
    let request = b"GET /items/%FF HTTP/1.1\r\nhost: api\r\n\r\n";
    assert_eq!(
        statuses_of_raw(&gateway, request).await,
        ["200", "200", "429"]
    );
}

#[tokio::test]
async fn a_header_that_is_not_utf8_is_counted() {
    // The shipped file sends no free-form header, so this test has it send one in place of the path.
    let path = r#"header_name: ":path", descriptor_key: path"#;
    let header = "header_name: x-item, descriptor_key: item".to_owned();
    let gateway = Gateway::start_changed(FILE, POLICY, &[(path, header)]).await;
    let request = b"GET / HTTP/1.1\r\nhost: api\r\nx-item: \xff\r\n\r\n";
    assert_eq!(
        statuses_of_raw(&gateway, request).await,
        ["200", "200", "429"]
    );
}

#[tokio::test]
async fn routes_fail_open_or_closed_when_redis_is_down() {
    let gateway = Gateway::start(FILE, POLICY).await;
    gateway.redis.process.signal(Signal::STOP);
    // Each of the two replicas admits half of the 6.
    assert_eq!(
        statuses(&gateway, 8, "GET /", Some("acme")).await,
        [200, 200, 200, 200, 200, 200, 429, 429]
    );
    let closed = gateway.send("POST /v1/login", Some("birch")).await;
    assert_eq!(closed.refusal(), (503, "store_failure", ""));
    assert_eq!(closed.retry_after(), Some(1));

    gateway.redis.process.signal(Signal::CONT);
    within(5, "the closed route opens", async || {
        gateway.send("POST /v1/login", Some("birch")).await.passed()
    })
    .await;
}

#[tokio::test]
async fn routes_fail_open_or_closed_when_weir_is_down() {
    let mut gateway = Gateway::start(FILE, POLICY).await;
    for replica in &mut gateway.replicas {
        replica.process.kill();
    }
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
        let answer = gateway.send(&format!("POST {path}"), Some("birch")).await;
        assert_eq!(answer.status, 503, "{path}");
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
    assert_eq!(remaining(&paid, "global-rate"), 1_995);
    gateway.until_finished(1).await;
}

#[tokio::test]
async fn tokens_are_reserved_and_settled() {
    let gateway = example().await;
    let mut spent = 0;
    // Without an amount that weir can read, the estimate of 4,000 stays.
    let cases = [
        ("tokens=150", 150),
        ("tokens=9000", 9_000),
        ("", 4_000),
        ("tokens=lots", 4_000),
    ];
    for (calls, (query, counted)) in cases.into_iter().enumerate() {
        let line = format!("POST /v1/chat?{query}");
        let answer = gateway.send(&line, Some("birch")).await;
        assert_eq!(
            remaining(&answer, "model-tokens"),
            2_996_000 - spent,
            "{query}"
        );
        assert_eq!(remaining(&answer, "global-concurrency"), 99, "{query}");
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
        remaining(&large, "model-tokens"),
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
    let send_and_time = async || {
        let answer = gateway.send("POST /v1/exports", Some("birch")).await;
        (answer.status, started.elapsed().as_millis())
    };
    let mut released_after = Vec::new();
    for (status, milliseconds) in join_all((0..15).map(|_| send_and_time())).await {
        if status == 200 {
            released_after.push(milliseconds);
        } else {
            assert_eq!(status, 429);
        }
    }

    // One call passes at once, and ten more have their turns within the 2 s of `max_delay`.
    released_after.sort_unstable();
    assert_eq!(released_after.len(), 11);
    for (turn, milliseconds) in (0..).zip(&released_after) {
        assert!(*milliseconds >= turn * 200, "{released_after:?}");
    }
    assert_eq!(
        gateway.metric("weir_decisions_total result=delayed").await,
        10.0
    );
}
