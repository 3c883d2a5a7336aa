//! Exactness across replicas: three `weir` processes on one Redis and its real clock.

use futures_util::{StreamExt, stream};

use crate::support::client::{Client, descriptor, envoy_call};
use crate::support::process::{Redis, Weir};

async fn race(redis: &Redis, size: &str, calls: usize, in_flight: usize) -> usize {
    // The wide limit must be charged only for the calls that the narrow one admits.
    let policy = format!(
        "domain: api\nlimits: [{{ name: narrow, per: tenant, {size} }}, {{ name: wide, per: tenant, window: 50000/h }}]"
    );
    let replicas =
        [(); 3].map(|()| Weir::start(&policy, &["--redis", &redis.url(), "--redis-timeout=30s"]));
    let clients = replicas.each_ref().map(Client::of);
    let calls = stream::iter(clients.iter().cycle().take(calls))
        .map(|client| client.should_rate_limit(envoy_call([descriptor("tenant=a")])));
    let admitted = calls
        .buffer_unordered(in_flight)
        .filter(|answer| std::future::ready(answer.overall_code == 1))
        .count()
        .await;
    assert_eq!(
        clients[0].check("tenant=a").await.left("wide"),
        50_000 - admitted as u64,
        "{size}"
    );
    admitted
}

#[tokio::test]
async fn every_kind_admits_exactly_its_limit() {
    // Periods that neither refill nor end while the test runs.
    let sizes = [
        "rate: 1/day, burst: 1000",
        "window: 1000/h",
        "window: 1000/3650d, style: fixed",
        "window: 1000/3650d, style: weighted",
        "quota: 1000/year",
        "quota: 1000/30d",
        "concurrent: 1000, hold: 1h",
    ];
    for size in sizes {
        assert_eq!(
            race(&Redis::start(), size, 20_000, 128).await,
            1_000,
            "{size}"
        );
    }
}

#[tokio::test]
async fn parallel_calls_are_exact_and_every_key_expires() {
    let redis = Redis::start();
    assert_eq!(race(&redis, "window: 100/h", 1_000, 1_000).await, 100);
    let keys: Vec<String> = redis.run(&["KEYS", "*"]);
    assert!(keys.len() >= 2);
    for key in keys {
        assert!(
            key.starts_with("weir:1:") && redis.run::<i64>(&["TTL", &key]) > 0,
            "{key}"
        );
    }
}
