//! The signs of misspelt names, a real Prometheus on the files in deploy/, and traces.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use rustix::process::Signal;
use serde_json::{Value, json};
use weir::proto::envoy::service::ratelimit::v3::rate_limit_service_client::RateLimitServiceClient;

use crate::support::client::{Answer, Client, attributes, descriptor, envoy_call, http_client};
use crate::support::process::{Process, Redis, Weir, free_port, program, write};
use crate::support::rig::{Rig, whole};
use crate::support::{project_file, within};

const POLICY: &str = "limits:
  - { name: hourly, per: tenant, window: 2/h }
  - { name: jobs, per: tenant, concurrent: 9 }
  - { name: tighter, per: tenant, window: 1/h, mode: observe }";

/// The limits that the metrics show as never applied, in alphabetical order.
async fn never_applied(client: &Client) -> Vec<String> {
    let metrics = client.metrics().await;
    let names = metrics.lines().filter_map(|line| {
        line.strip_prefix(r#"weir_limit_applied{domain="api",limit=""#)?
            .strip_suffix(r#""} 0"#)
    });
    names.map(String::from).collect()
}

async fn console_page(client: &Client, path: &str) -> String {
    let url = format!("{}{path}", client.admin_url);
    Answer::to(client.http.get(url)).await.text
}

#[tokio::test]
async fn limits_that_have_never_applied_are_shown() {
    let policy = "
        exempt: { role: staff }
        limits:
          - { name: address, per: remote_address, window: 1/h }
          - { name: banned, when: { user: mallory }, deny: true }
          - { name: charged, per: team, window: 9/h, counts: tokens }
          - { name: observed, per: trial, window: 1/h, mode: observe }
          - { name: paid, per: tenant, rate: 9/s }
          - { name: rare, per: partner, window: 9/h }
        plans: { pro: { paid: unlimited } }";
    let rig = Rig::in_memory(policy).await;
    let client = rig.next();
    assert_eq!(never_applied(client).await.len(), 6);

    client.check("remote_address=192.0.2.1").await;
    let refused = client.check("remote_address=192.0.2.1 trial=a").await;
    assert!(!refused.passed());
    client.check("user=mallory").await;
    client.check("tenant=a plan=pro").await;
    client.check("role=staff partner=a").await;
    let charge = json!({ "domain": "api", "attributes": attributes("team=a tokens=1") });
    client.post("/v1/charge", charge).await;
    let question = json!({ "attributes": attributes("partner=a") });
    assert_eq!(client.admin("POST explain", question).await.status, 200);
    assert_eq!(never_applied(client).await, ["rare"]);

    let live = console_page(client, "/console").await;
    let (_, listed) = live.split_once("Never applied").unwrap();
    assert!(listed.contains(">rare<") && !listed.contains(">paid<"));
    let limits = console_page(client, "/console/policy").await;
    assert_eq!(limits.matches(">never<").count(), 1);

    // A changed limit must not inherit the record of the old one.
    rig.set_policy("limits: [{ name: paid, per: customer, rate: 9/s }]");
    client.check("tenant=a").await;
    assert_eq!(never_applied(client).await, ["paid"]);
    client.check("customer=a").await;
    assert!(never_applied(client).await.is_empty());
}

#[tokio::test]
async fn unknown_domains_are_named_on_every_port_and_stay_text() {
    let rig = Rig::in_memory("limits: []").await;
    let client = rig.next();
    let check = async |domain: &str| client.post("/v1/check", json!({ "domain": domain })).await;
    check("api").await;
    check("apii").await;
    client.get("/v1/auth/apii").await;
    let mut from_envoy = envoy_call([descriptor("user=a")]);
    from_envoy.domain = "apii".into();
    client.should_rate_limit(from_envoy.clone()).await;
    let unknown = "weir_unknown_domain_calls_total";
    assert_eq!(client.metric(&format!("{unknown} domain=apii")).await, 3.0);
    assert_eq!(client.metric(unknown).await, 3.0);

    check("<b>\"}\n").await;
    for number in 0..50 {
        check(&format!("{number}{}", "x".repeat(5000))).await;
    }
    let metrics = client.metrics().await;
    let series: Vec<_> = metrics
        .lines()
        .filter(|line| line.starts_with(unknown))
        .collect();
    assert_eq!(series.len(), 9);
    assert!(series.iter().all(|line| line.len() < 200));
    assert!(metrics.contains("{domain=\"<b>\\\"}\u{fffd}\"} 1\n"));
    assert!(metrics.contains("{domain=\"(others)\"} 44\n"));
    let live = console_page(client, "/console").await;
    assert!(live.contains(">apii<") && live.contains("&lt;b&gt;&quot;}"));

    let only_descriptors = Rig::in_memory("descriptors: [{ key: user }]").await;
    let client = only_descriptors.next();
    client.should_rate_limit(from_envoy).await;
    assert_eq!(client.metric(&format!("{unknown} domain=apii")).await, 1.0);
}

#[tokio::test]
async fn every_dashboard_query_has_data() {
    let redis = Redis::start();
    let port = free_port();
    let weir = Weir::start(
        &whole(POLICY),
        &[&format!("--redis={}", redis.url()), "--redis-timeout=500ms"],
    );
    let _prometheus = Process::start(|folder| {
        write(
            folder,
            "alerts.yaml",
            &project_file("deploy/prometheus/alerts.yaml"),
        );
        let config = project_file("deploy/prometheus/prometheus.yaml")
            .replace("15s", "250ms")
            .replace("weir:6070", &format!("127.0.0.1:{}", weir.admin));
        let mut command = program("prometheus");
        command
            .arg("--config.file")
            .arg(write(folder, "prometheus.yaml", &config))
            .arg("--storage.tsdb.path")
            .arg(folder.join("data"));
        command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
        command
    })
    .listening(port);
    let client = Client::of(&weir);
    for call in ["tenant=a", "tenant=a", "tenant=a", "tennant=a"] {
        if let Some(ticket) = client.check(call).await.body.get("ticket") {
            client.post("/v1/finish", json!({ "ticket": ticket })).await;
        }
    }
    drop(redis);

    let dashboard: Value = serde_json::from_str(&project_file("deploy/grafana/weir.json")).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries: Vec<_> = targets
        .map(|target| {
            target["expr"]
                .as_str()
                .unwrap()
                .replace("$__rate_interval", "1m")
        })
        .collect();
    assert!(queries.len() > 10);
    for query in queries
        .iter()
        .map(String::as_str)
        .chain([r#"ALERTS{alertname="WeirFallback"}"#])
    {
        within(30, query, async || {
            client.check("tenant=b").await;
            let answer = Answer::to(
                http_client()
                    .get(format!("http://127.0.0.1:{port}/api/v1/query"))
                    .query(&[("query", query)]),
            )
            .await;
            answer.body["data"]["result"][0]["value"][1]
                .as_str()
                .is_some_and(|value| value != "NaN")
        })
        .await;
    }
}

#[tokio::test]
async fn a_span_continues_the_callers_trace() {
    let (sender, mut exports) = tokio::sync::mpsc::unbounded_channel();
    let collect = async move |body: bytes::Bytes| {
        sender
            .send(ExportTraceServiceRequest::decode(body).unwrap())
            .unwrap()
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut weir = Weir::start(
        &whole(POLICY),
        &[&format!("--otlp=http://{}", listener.local_addr().unwrap())],
    );
    tokio::spawn(
        axum::serve(
            listener,
            axum::Router::new().route("/v1/traces", axum::routing::post(collect)),
        )
        .into_future(),
    );

    let trace = "4bf92f3577b34da6a3ce929d0e0e4736";
    let parent = "00f067aa0ba902b7";
    let call = json!({ "domain": "api", "attributes": attributes("tenant=a") });
    for sampled in ["00", "01"] {
        let request = http_client().post(format!("http://127.0.0.1:{}/v1/check", weir.http));
        assert!(
            Answer::to(
                request
                    .header("traceparent", format!("00-{trace}-{parent}-{sampled}"))
                    .json(&call)
            )
            .await
            .passed()
        );
    }
    let mut request = tonic::Request::new(envoy_call([descriptor("tenant=a")]));
    request.metadata_mut().insert(
        "traceparent",
        format!("00-{trace}-{parent}-01").parse().unwrap(),
    );
    let channel =
        tonic::transport::Endpoint::new(format!("http://127.0.0.1:{}", weir.grpc)).unwrap();
    RateLimitServiceClient::new(channel.connect_lazy())
        .should_rate_limit(request)
        .await
        .unwrap();
    weir.process.signal(Signal::INT);
    assert!(
        tokio::task::spawn_blocking(move || weir.process.wait().success())
            .await
            .unwrap()
    );

    let exports = std::iter::from_fn(|| exports.try_recv().ok());
    let spans: Vec<_> = exports
        .flat_map(|export| export.resource_spans)
        .flat_map(|spans| spans.scope_spans)
        .flat_map(|spans| spans.spans)
        .collect();
    assert_eq!(spans.len(), 2, "the call that is not sampled has none");
    for (span, result) in spans.iter().zip(["\"allowed\"", "\"hourly\""]) {
        assert_eq!(
            (
                &*hex::encode(&span.trace_id),
                &*hex::encode(&span.parent_span_id)
            ),
            (trace, parent)
        );
        assert!(
            format!("{:?}", span.attributes).contains(result),
            "{span:?}"
        );
    }
}
