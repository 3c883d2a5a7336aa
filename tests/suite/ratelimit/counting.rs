//! Its way of matching and counting.

use serde_json::json;
use weir::compat::{DescriptorSettings, Ruleset};
use weir::proto::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::RateLimitOverride;

use super::{call, descriptors};
use crate::support::client::envoy_call;
use crate::support::rig::{Rig, StoreKind, whole};

on_both_stores!(
    descriptors_walk_the_tree,
    refused_calls_count,
    stop_increment_is_all_or_nothing,
    windows_start_at_the_epoch,
    modes_and_replacements
);

async fn start(store: StoreKind, rules: &str, settings: DescriptorSettings) -> Rig {
    let rig = Rig::start(store, rules).await;
    let ruleset = Ruleset::parse(&whole(rules), settings).unwrap();
    for (server, _) in &rig.replicas {
        server.set_policy(ruleset.clone());
    }
    rig
}

async fn assert_calls(rig: &Rig, calls: &[(&str, &str)]) {
    for (text, expected) in calls {
        assert_eq!(call(rig.next(), text).await, *expected, "{text}");
    }
}

async fn descriptors_walk_the_tree(store: StoreKind) {
    let rules = "
        descriptors:
          - { key: path, rate_limit: { unit: hour, requests_per_unit: 10 } }
          - { key: path, value: '/a*', rate_limit: { unit: hour, requests_per_unit: 20 } }
          - { key: path, value: '/*/x*x', share_threshold: true, rate_limit: { unit: hour, requests_per_unit: 30 } }
          - key: path
            value: /a/exact
            descriptors: [{ key: user, rate_limit: { unlimited: true } }]
          - { key: a, value: b_c, rate_limit: { unit: hour, requests_per_unit: 5 } }";
    let calls = [
        ("path=/one; path=/two; path=; path=/one", "OK 9 9 9 8"),
        ("path=/a/xx; path=/ab", "OK 19 19"),
        ("path=/b/xx; path=/c/x-x; path=/c/x", "OK 29 28 9"),
        // The exact value has no limit, and no other is tried. Nor does a parent's limit reach down.
        ("path=/a/exact; path=/one user=u; other=1; ", "OK - - - -"),
        ("path=/a/exact user=u", "OK 4294967295"),
        ("a=b_c; a_b=c", "OK 4 -"),
    ];
    assert_calls(&Rig::start(store, rules).await, &calls).await;
}

const TWO: &str = "descriptors: [{ key: a, rate_limit: { unit: hour, requests_per_unit: 2 } }, { key: b, rate_limit: { unit: hour, requests_per_unit: 10 } }]";

async fn refused_calls_count(store: StoreKind) {
    let calls = [
        ("a=1 *2; b=1", "OK 0 9"),
        ("a=1 *0", "OK 0"),
        ("a=1; b=1", "OVER_LIMIT 0! 8"),
        ("a=1 *0", "OVER_LIMIT 0!"),
        ("a=1 *-2; b=1 *-100", "OK 1 10"),
    ];
    assert_calls(&Rig::start(store, TWO).await, &calls).await;
}

async fn stop_increment_is_all_or_nothing(store: StoreKind) {
    let rig = start(
        store,
        TWO,
        DescriptorSettings {
            stop_increment: true,
            ..DescriptorSettings::default()
        },
    )
    .await;
    let calls = [
        ("a=1 *3; b=1", "OVER_LIMIT 0! 10"),
        ("a=1; a=1; a=1", "OVER_LIMIT 2 2 0!"),
        ("a=1 *2; b=1", "OK 0 9"),
        ("a=1 *0", "OK 0"),
        ("a=1; b=1", "OVER_LIMIT 0! 9"),
    ];
    assert_calls(&rig, &calls).await;
}

async fn windows_start_at_the_epoch(store: StoreKind) {
    let rules = "
        descriptors:
          - { key: week, rate_limit: { unit: WEEK, requests_per_unit: 1 } }
          - { key: month, rate_limit: { unit: month, requests_per_unit: 1 } }
          - { key: tens, rate_limit: { unit: second, unit_multiplier: 7, requests_per_unit: 1 } }";
    // Monday 10 January 2028 at noon is 1,831,118,400.
    for (calendar_months, month) in [(false, 1_425_600), (true, 1_857_600)] {
        let rig = start(
            store,
            rules,
            DescriptorSettings {
                calendar_months,
                ..DescriptorSettings::default()
            },
        )
        .await;
        let mut call = envoy_call(descriptors("week=1; month=1; tens=1; own=1; tens=2"));
        call.descriptors[3].limit = Some(RateLimitOverride {
            requests_per_unit: 9,
            unit: 3,
            unit_multiplier: Some(5),
        });
        call.descriptors[4].limit = Some(RateLimitOverride {
            requests_per_unit: 9,
            unit: 0,
            unit_multiplier: None,
        });
        let statuses = rig
            .next()
            .should_rate_limit(call)
            .await
            .statuses
            .into_iter();
        let statuses = statuses.map(|status| {
            (
                status.duration_until_reset.unwrap().seconds,
                status.limit_remaining,
                status.current_limit.unwrap().unit_multiplier,
            )
        });
        assert_eq!(
            statuses.collect::<Vec<_>>(),
            [
                (216_000, 0, None),
                (month, 0, None),
                (7 - 1_831_118_400 % 7, 0, Some(7)),
                (3_600, 8, Some(5)),
                (7 - 1_831_118_400 % 7, 0, Some(7))
            ]
        );
    }
}

async fn modes_and_replacements(store: StoreKind) {
    let rules = "
        descriptors:
          - { key: shadow, shadow_mode: true, rate_limit: { unit: hour, requests_per_unit: 0 } }
          - { key: quota, quota_mode: true, rate_limit: { unit: hour, requests_per_unit: 1 } }
          - { key: plain, rate_limit: { name: plain, unit: hour, requests_per_unit: 0 } }
          - { key: vip, rate_limit: { unlimited: true, replaces: [{ name: plain }] } }";
    let calls = [
        ("shadow=1", "OK 0"),
        ("quota=1 *2; quota=2", "OK 0! 0"),
        ("quota=1; quota=2", "OVER_LIMIT 0! 0!"),
        ("plain=1; quota=3", "OVER_LIMIT 0! 0"),
        ("plain=1; vip=1", "OK - 4294967295"),
    ];
    assert_calls(&Rig::start(store, rules).await, &calls).await;
    assert_calls(
        &start(
            store,
            rules,
            DescriptorSettings {
                shadow_mode: true,
                ..DescriptorSettings::default()
            },
        )
        .await,
        &[("plain=1", "OK 0!")],
    )
    .await;
    let all_quotas = start(
        store,
        rules,
        DescriptorSettings {
            quota_mode: true,
            ..DescriptorSettings::default()
        },
    )
    .await;
    assert_calls(
        &all_quotas,
        &[
            ("plain=1", "OVER_LIMIT 0!"),
            ("plain=1; unmatched=1", "OK 0! -"),
        ],
    )
    .await;
}

#[tokio::test]
async fn json_carries_headers_and_metadata() {
    let rules = "
        descriptors:
          - { key: a, metadata: { tier: gold, tags: { x: 1 } }, rate_limit: { name: first, unit: minute, requests_per_unit: 9 } }
          - { key: b, detailed_metric: true, metadata: { tier: tin, tags: { y: 2 } }, rate_limit: { unit: hour, requests_per_unit: 1 } }";
    let headers = Some(["Limit", "Left", "Reset"].map(String::from));
    let rig = start(
        StoreKind::Memory,
        rules,
        DescriptorSettings {
            dynamic_metadata: true,
            headers,
            ..DescriptorSettings::default()
        },
    )
    .await;
    let call = json!({ "domain": "api", "descriptors": [{ "entries": [{ "key": "a", "value": "1" }], "hitsAddend": "2" }, { "entries": [{ "key": "b" }] }] });
    let expected = json!({
        "overallCode": "OK",
        "statuses": [
            { "code": "OK", "currentLimit": { "name": "first", "requestsPerUnit": 9, "unit": "MINUTE" }, "limitRemaining": 7, "durationUntilReset": "60s" },
            { "code": "OK", "currentLimit": { "requestsPerUnit": 1, "unit": "HOUR" }, "durationUntilReset": "3600s" },
        ],
        "responseHeadersToAdd": [{ "key": "Limit", "value": "1" }, { "key": "Left", "value": "0" }, { "key": "Reset", "value": "3600" }],
        "dynamicMetadata": {
            "domain": "api",
            "descriptors": [{ "entries": ["a=1"], "hitsAddend": 2 }, { "entries": ["b="] }],
            "metadata": { "tier": "gold", "tags": { "x": 1, "y": 2 } },
        },
    });
    assert_eq!(rig.next().post("/json", &call).await.body, expected);
    assert_eq!(rig.next().post("/json", &call).await.status, 429);
    let alone = rig
        .next()
        .post(
            "/json",
            json!({ "domain": "api", "descriptors": [{ "entries": [{ "key": "a" }] }] }),
        )
        .await;
    assert_eq!(
        alone.body["dynamicMetadata"]["metadata"]["tags"],
        json!({ "x": 1 }),
        "a merge does not outlive its call"
    );
    for bad in [
        json!({ "domain": "api" }),
        json!({ "descriptors": [{}] }),
        json!({ "domain": "api", "descriptors": [{}], "colour": 1 }),
    ] {
        assert_eq!(rig.next().post("/json", &bad).await.status, 400, "{bad}");
    }
    assert_eq!(rig.check("a=1").await.refusal(), (429, "invalid", ""));
}

#[tokio::test]
async fn a_shared_wildcard_drops_the_joint_of_an_empty_value_from_a_metric() {
    let rules = "
        descriptors:
          - key: file
            value: a*
            share_threshold: true
            descriptors: [{ key: ip, detailed_metric: true, rate_limit: { unit: hour, requests_per_unit: 10 } }]";
    let rig = Rig::in_memory(rules).await;
    let client = rig.next();
    for (descriptor, shown) in [("file=ab ip=", "ip"), ("file=a* ip=", "ip_")] {
        call(client, descriptor).await;
        let series = format!("ratelimit_service_rate_limit_total_hits key2={shown}");
        assert_eq!(client.metric(&series).await, 1.0, "{descriptor}");
    }
}

#[tokio::test]
async fn metrics_have_its_names_and_are_capped() {
    let rules = "
        descriptors:
          - key: ip
            value_to_metric: true
            descriptors: [{ key: path, value: /x, shadow_mode: true, rate_limit: { unit: hour, requests_per_unit: 10 } }]
          - { key: user, detailed_metric: true, rate_limit: { unit: hour, requests_per_unit: 10 } }";
    let rig = Rig::in_memory(rules).await;
    let client = rig.next();
    assert_eq!(call(client, "ip=10.0.0.1 path=/x *7").await, "OK 3");
    assert_eq!(call(client, "ip=10.0.0.1 path=/x *5").await, "OK 0");
    for (kind, hits) in [
        ("total_hits", 12.0),
        ("within_limit", 7.0),
        ("near_limit", 2.0),
        ("over_limit", 2.0),
        ("shadow_mode", 2.0),
    ] {
        assert_eq!(
            client
                .metric(&format!(
                    "ratelimit_service_rate_limit_{kind} domain=api key1=ip_10_0_0_1 key2=path_/x"
                ))
                .await,
            hits,
            "{kind}"
        );
    }
    assert_eq!(
        client
            .metric("ratelimit_service_total_requests grpc_method=ShouldRateLimit")
            .await,
        2.0
    );
    assert_eq!(
        client
            .metric("ratelimit_service_response_time_seconds_count")
            .await,
        2.0
    );

    for page in 0..60 {
        call(
            client,
            &(0..200)
                .map(|user| format!("user=\"{page}\\{user}"))
                .collect::<Vec<_>>()
                .join(";"),
        )
        .await;
    }
    let metrics = client.metrics().await;
    assert_eq!(
        metrics
            .matches("\nratelimit_service_rate_limit_total_hits")
            .count(),
        10_001
    );
    assert_eq!(
        client
            .metric("ratelimit_service_rate_limit_total_hits key1=user")
            .await,
        2_001.0
    );
}
