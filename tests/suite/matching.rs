//! Which limits apply to a call.

use futures_util::{StreamExt, stream};
use serde_json::json;
use weir::proto::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::RateLimitOverride;

use crate::support::client::{descriptor, envoy_call};
use crate::support::rig::Rig;

async fn applied(rig: &Rig, call: &str) -> String {
    let answer = rig.check(call).await;
    let names: Vec<_> = answer.body["limits"]
        .as_array()
        .unwrap()
        .iter()
        .map(|limit| limit["name"].as_str().unwrap())
        .collect();
    names.join(" ")
}

#[tokio::test]
async fn ranges_exempt_and_block() {
    let policy = "
        exempt: { remote_address: { cidr: 10.8.0.0/16 } }
        limits:
          - { name: address, per: remote_address, window: 3/min }
          - { name: banned, when: { remote_address: { cidr: [10.8.9.0/24, '2001:db8::/32'] } }, deny: true }";
    let rig = Rig::in_memory(policy).await;
    for (address, passed) in [
        ("10.8.1.1", 20),
        ("10.9.0.1", 3),
        ("10.8.9.7", 0),
        ("::ffff:10.8.9.7", 0),
        ("2001:db8::1", 0),
    ] {
        assert_eq!(
            rig.passes(20, &format!("remote_address={address}")).await,
            passed,
            "{address}"
        );
    }
    let banned = rig.check("remote_address=10.8.9.7").await;
    assert_eq!(
        (banned.refusal(), banned.retry_after()),
        ((429, "blocked", "banned"), None)
    );
    assert_eq!(rig.metric("weir_unmatched_calls_total").await, 0.0);
}

#[tokio::test]
async fn a_prefix_covers_whole_segments() {
    let policy = "
        routes: [{ name: cart, match: '/cart/{*rest}' }]
        limits:
          - { name: by-prefix, per: user, when: { path: { prefix: /cart } }, window: 99/h }
          - { name: by-route, per: user, routes: cart, window: 99/h }";
    let rig = Rig::in_memory(policy).await;
    for (path, limits) in [
        ("/cart", "by-prefix by-route"),
        ("/cart/7", "by-prefix by-route"),
        ("/cartoon", ""),
        ("/", ""),
    ] {
        assert_eq!(
            applied(&rig, &format!("user=a path={path}")).await,
            limits,
            "{path}"
        );
    }
}

#[tokio::test]
async fn no_odd_byte_slips_past_a_regex() {
    let rig = Rig::in_memory(
        "limits: [{ name: banned, deny: true, when: { path: { regex: '/admin/.*' } } }]",
    )
    .await;
    for path in [
        "/admin/x",
        "/admin/x%FF",
        "/admin/a%0Ab",
        "/admin%2Fx",
        "/admin%5Cx",
    ] {
        assert_eq!(
            rig.check(&format!("path={path}")).await.refusal(),
            (429, "blocked", "banned"),
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_capacity_limit_hides_no_mismatch() {
    let rig = Rig::in_memory(
        "limits: [{ name: guard, rate: 99/s }, { name: api, per: tenant, window: 5/h }]",
    )
    .await;
    assert_eq!(
        rig.passes(1, "tenant=a").await + rig.passes(1, "tennant=a").await,
        2
    );
    assert_eq!(
        (
            rig.metric("weir_unmatched_calls_total").await,
            rig.metric("weir_unmatched_calls_total cause=capacity_only")
                .await
        ),
        (1.0, 1.0)
    );
}

#[tokio::test]
async fn the_most_specific_route_wins() {
    let routes = [
        ("rest", "/v1/{*rest}"),
        ("user", "/v1/users/{id}"),
        ("edit", "PUT,PATCH /v1/users/{id}"),
        ("me", "GET /v1/users/me"),
        ("keys", "/v1/{kind}/{id}/keys"),
    ];
    let listed = routes
        .map(|(name, pattern)| format!("{{ name: {name}, match: '{pattern}' }}"))
        .join(", ");
    let limits = routes
        .map(|(name, _)| format!("{{ name: {name}, per: user, routes: {name}, window: 99/h }}"))
        .join(", ");
    let other = "{ name: other, per: [user, route], routes: other, window: 99/h }";
    let rig = Rig::in_memory(&format!("routes: [{listed}]\nlimits: [{limits}, {other}]")).await;
    let cases = [
        ("method=GET path=/v1/users/me", "me"),
        ("method=PATCH path=/v1/users/me", "edit"),
        ("method=GET path=/v1/users/7", "user"),
        ("path=/v1/users/7", "user"),
        ("method=GET path=/v1/users/me/keys", "keys"),
        ("method=GET path=/v1/users/7/photos", "rest"),
        ("method=GET path=/v2", "other"),
        ("route=keys method=GET path=/v1/users/me", "keys"),
    ];
    for (call, route) in cases {
        assert_eq!(
            applied(&rig, &format!("user=a {call}")).await,
            route,
            "{call}"
        );
    }
}

#[tokio::test]
async fn a_capture_with_a_suffix_is_counted_without_it() {
    let policy = "
        routes: [{ name: generate, match: 'POST /v1/models/{model}:generate' }]
        limits: [{ name: each, per: model, routes: generate, window: 2/h }]";
    let rig = Rig::in_memory(policy).await;
    for (call, passed) in [
        ("path=/v1/models/large:generate", 2),
        ("path=/v1/models/LARGE%3Agenerate", 0),
        ("route=generate model=large", 0),
        ("path=/v1/models/small:generate", 2),
        ("path=/v1/models/large:count", 3),
    ] {
        assert_eq!(
            rig.passes(3, &format!("method=POST {call}")).await,
            passed,
            "{call}"
        );
    }
}

#[tokio::test]
async fn a_capture_never_replaces_what_was_sent() {
    let rig = Rig::in_memory("routes: [{ name: org, match: '/orgs/{tenant}', trusted_captures: tenant }]\nlimits: [{ name: api, per: tenant, window: 1/h }]").await;
    assert_eq!(rig.passes(1, "tenant=a path=/orgs/b").await, 1);
    assert_eq!(
        (
            rig.passes(1, "path=/orgs/a").await,
            rig.passes(1, "path=/orgs/b").await
        ),
        (0, 1)
    );
}

#[tokio::test]
async fn a_mismatch_is_visible() {
    let rig = Rig::in_memory("limits: [{ name: api, per: tenant, window: 5/h }]").await;
    assert!(rig.check("tenant=a").await.passed() && rig.check("tennant=a").await.passed());
    assert!(
        rig.next()
            .post(
                "/v1/check",
                json!({ "domain": "apj", "attributes": { "tenant": "a" } })
            )
            .await
            .passed()
    );
    assert_eq!(rig.metric("weir_unmatched_calls_total").await, 2.0);
    assert_eq!(
        rig.metric("weir_unmatched_calls_total domain=api cause=no_limit")
            .await,
        1.0
    );
    assert_eq!(
        rig.metric("weir_unmatched_calls_total cause=unknown_domain")
            .await,
        1.0
    );
}

#[tokio::test]
async fn metrics_stay_bounded() {
    let rig = Rig::in_memory("limits: [{ name: api, per: user, window: 5/h }]").await;
    let client = rig.next();
    let call = async |user: u32| {
        let mut call = envoy_call([descriptor(&format!(
            "user=u{user} route=r{user} plan=p{user}"
        ))]);
        if user % 10 == 1 {
            call.descriptors[0].limit = Some(RateLimitOverride {
                requests_per_unit: user,
                unit: 2,
                unit_multiplier: None,
            });
        } else if user % 10 == 2 {
            call.domain = format!("d{user}").into();
        }
        assert_eq!(client.should_rate_limit(call).await.overall_code, 1);
    };
    stream::iter(0..100).for_each_concurrent(100, call).await;
    let series = client.metrics().await.lines().count();
    stream::iter(100..100_100)
        .for_each_concurrent(100, call)
        .await;
    assert_eq!(client.metrics().await.lines().count(), series);
    assert_eq!(client.metric("weir_decisions_total").await, 100_100.0);
}
