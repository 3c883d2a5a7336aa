//! weir under the name `ratelimit`.

use rustix::process::Signal;
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use weir::proto::envoy::service::ratelimit::v3::rate_limit_service_client::RateLimitServiceClient;

use super::{call, descriptors};
use crate::support::client::{Answer, Client, envoy_call};
use crate::support::fleet::{Cluster, REDIS_PASSWORD, SENTINEL_PASSWORD, Sentinels};
use crate::support::process::{Ratelimit, Redis, free_port, write};
use crate::support::within;

const FILES: [(&str, &str); 1] = [(
    "rules",
    "domain: api\ndescriptors: [{ key: a, rate_limit: { unit: year, requests_per_unit: 2 } }]",
)];

fn start(redis: u16, variables: &[(&str, &str)]) -> (Ratelimit, Client) {
    let server = Ratelimit::start(None, redis, &FILES, variables);
    let client = Client::of(&server.weir);
    (server, client)
}

async fn assert_counts(redis: u16, variables: &[(&str, &str)]) {
    let (_server, client) = start(redis, variables);
    assert_eq!(
        call(&client, "a=1; a=1; a=1; a=2").await,
        "OVER_LIMIT 1 0 0! 1",
        "{variables:?}"
    );
}

#[tokio::test]
async fn its_pages_and_probes_are_served() {
    let redis = Redis::start();
    let folder = TempDir::new().unwrap();
    let mapping = "mappings:\n- { match: 'ratelimit.service.rate_limit.*.*.total_hits', name: hits, labels: { rule: '$1/$2' } }\n- { match: '.', match_type: regex, action: drop }";
    let mapper = write(folder.path(), "mapper.yaml", mapping);
    let variables = [
        ("DEBUG_HOST", "0.0.0.0"),
        ("LIMIT_RESPONSE_HEADERS_ENABLED", "true"),
        ("CACHE_KEY_PREFIX", "edge_"),
        ("REDIS_POOL_SIZE", "40"),
        ("LOCAL_CACHE_SIZE_IN_BYTES", "1000"),
        ("PROMETHEUS_PATH", "/scrape"),
        ("PROMETHEUS_MAPPER_YAML", mapper.to_str().unwrap()),
        ("LOG_FORMAT", "json"),
        ("GRPC_MAX_CONNECTION_AGE", "1h30m"),
    ];
    let (server, client) = start(redis.port, &variables);
    let response = client
        .should_rate_limit(envoy_call(descriptors("a=1")))
        .await;
    let remaining = &response.response_headers_to_add[1];
    assert_eq!(remaining.key, "RateLimit-Remaining");
    assert_eq!(remaining.value, "1");
    assert!(
        redis
            .run::<Vec<String>>(&["KEYS", "*"])
            .iter()
            .all(|key| key.starts_with("edge_weir:"))
    );

    let get = async |url: String| Answer::to(client.http.get(url)).await;
    assert!(
        get(format!("{}/rlconfig", client.admin_url))
            .await
            .text
            .starts_with("api.a: unit=YEAR requests_per_unit=2")
    );
    assert!(
        get(format!("{}/stats", client.admin_url))
            .await
            .text
            .contains("ratelimit.service.rate_limit.api.a.total_hits: 1\n")
    );
    assert_eq!(get(format!("{}/", client.admin_url)).await.status, 200);
    assert_eq!(
        get(format!("{}/v1/status", client.admin_url)).await.status,
        403
    );
    let scraped = get(format!("http://127.0.0.1:{}/scrape", server.prometheus))
        .await
        .text;
    assert!(
        scraped.contains("hits{rule=\"api/a\"} 1") && !scraped.contains("within_limit"),
        "{scraped}"
    );

    let log = server.weir.process.output();
    let line: serde_json::Value =
        serde_json::from_str(log.trim()).unwrap_or_else(|_| panic!("expected one line: {log}"));
    assert!(
        ["REDIS_POOL_SIZE", "LOCAL_CACHE_SIZE_IN_BYTES"]
            .iter()
            .all(|name| line["message"].as_str().unwrap().contains(name))
    );
    assert_eq!(client.get("/healthcheck").await.text, "OK");
    server.weir.process.signal(Signal::TERM);
    within(1, "it fails its health check", async || {
        client.get("/healthcheck").await.status == 500
    })
    .await;
}

#[test]
fn what_is_not_supported_stops_start_up() {
    let cases = [
        (
            ("BACKEND_TYPE", "memcache"),
            "BACKEND_TYPE is not supported",
        ),
        (
            ("USE_DOG_STATSD", "true"),
            "USE_DOG_STATSD is not supported",
        ),
        (("GRPC_UDS", "/run/socket"), "GRPC_UDS is not supported"),
        (("SHADOW_MODE", "maybe"), "takes true or false"),
        (("REDIS_TYPE", "ring"), "takes SINGLE, SENTINEL or CLUSTER"),
        (("RUNTIME_SUBDIRECTORY", "elsewhere"), "elsewhere/config"),
    ];
    for (variable, cause) in cases {
        let output = Ratelimit::command(None, TempDir::new().unwrap().path(), &FILES, &[variable])
            .output()
            .unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(1) && said.contains(cause),
            "{variable:?}: {said}"
        );
    }
}

#[tokio::test]
async fn redis_is_reached_in_each_of_its_ways() {
    let folder = TempDir::new().unwrap();
    let socket = folder.path().join("redis.sock").display().to_string();
    let redis = Redis::start_with(
        free_port(),
        &["--unixsocket", &socket, "--requirepass", "p@ss/word"],
    );
    redis.run::<()>(&["ACL", "SETUSER", "edge", "on", ">a:b", "~*", "+@all"]);
    assert_counts(redis.port, &[("REDIS_AUTH", "edge:a:b")]).await;
    assert_counts(
        0,
        &[
            ("REDIS_SOCKET_TYPE", "unix"),
            ("REDIS_URL", &socket),
            ("REDIS_AUTH", "p@ss/word"),
            ("CACHE_KEY_PREFIX", "second"),
        ],
    )
    .await;

    let (_server, client) = start(
        0,
        &[
            ("REDIS_URL", &format!("rediss://127.0.0.1:{}", redis.port)),
            ("REDIS_AUTH", "edge:a:b"),
        ],
    );
    assert!(
        client.get("/readyz").await.text.contains("without Redis"),
        "a URL that asks for TLS gets no plain text"
    );

    let cluster = Cluster::start(&[]).await;
    let nodes = format!(
        "127.0.0.1:{},127.0.0.1:{}",
        cluster.0[1].port, cluster.0[2].port
    );
    assert_counts(0, &[("REDIS_TYPE", "CLUSTER"), ("REDIS_URL", &nodes)]).await;
    let fleet = Sentinels::start(&[]).await;
    let sentinels = format!("main,127.0.0.1:{}", fleet.sentinels[0].port);
    assert_counts(
        0,
        &[
            ("REDIS_TYPE", "sentinel"),
            ("REDIS_URL", &sentinels),
            ("REDIS_AUTH", REDIS_PASSWORD),
            ("REDIS_SENTINEL_AUTH", SENTINEL_PASSWORD),
        ],
    )
    .await;
}

#[tokio::test]
async fn without_redis_envoy_decides_unless_weir_is_told_to() {
    let (_server, client) = start(
        free_port(),
        &[("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION", "true")],
    );
    let failed = RateLimitServiceClient::new(client.channel.clone())
        .should_rate_limit(envoy_call(descriptors("a=1")))
        .await;
    assert_eq!(failed.unwrap_err().code(), tonic::Code::Unknown);
    let over_json = client
        .post(
            "/json",
            r#"{"domain":"api","descriptors":[{"entries":[{"key":"a"}]}]}"#,
        )
        .await;
    assert_eq!(over_json.status, 503);
    assert_eq!(client.get("/healthcheck").await.status, 500);
    assert_eq!(
        client
            .metric("ratelimit_service_should_rate_limit_error err_type=redis_error")
            .await,
        2.0
    );

    assert_counts(free_port(), &[("WEIR_ON_FAILURE", "allow")]).await;
    let (_server, client) = start(free_port(), &[("WEIR_ON_FAILURE", "deny")]);
    assert_eq!(call(&client, "a=1").await, "OVER_LIMIT -");
}

#[tokio::test]
async fn statistics_reach_statsd() {
    let redis = Redis::start();
    let port = free_port();
    let tcp = tokio::net::TcpListener::bind(("127.0.0.1", port))
        .await
        .unwrap();
    let udp = tokio::net::UdpSocket::bind(("127.0.0.1", port))
        .await
        .unwrap();
    for protocol in ["tcp", "udp"] {
        let port = port.to_string();
        let variables = [
            ("USE_STATSD", "true"),
            ("STATSD_HOST", "127.0.0.1"),
            ("STATSD_PORT", &port),
            ("STATSD_PROTOCOL", protocol),
            ("STATS_FLUSH_INTERVAL", "50ms"),
            ("EXTRA_TAGS", "zone:a"),
        ];
        let (_server, client) = start(redis.port, &variables);
        call(&client, &format!("a={protocol} *5")).await;
        let mut sent = String::new();
        let receive = async {
            while !sent.contains("ratelimit.service.rate_limit.api.a.over_limit.__zone=a:3|c\n")
                || !sent.contains("ShouldRateLimit.response_time.__zone=a:")
            {
                if protocol == "tcp" {
                    tcp.accept()
                        .await
                        .unwrap()
                        .0
                        .read_to_string(&mut sent)
                        .await
                        .unwrap();
                } else {
                    let mut datagram = [0; 1500];
                    let length = udp.recv(&mut datagram).await.unwrap();
                    sent.push_str(str::from_utf8(&datagram[..length]).unwrap());
                }
            }
        };
        tokio::time::timeout(std::time::Duration::from_secs(5), receive)
            .await
            .unwrap();
    }
}
