//! Rates, windows and quotas.

use weir::store::TimeSource;
use weir::time::{Clock, DAY, MILLISECOND, SECOND};

use crate::support::process::Redis;
use crate::support::rig::{Rig, StoreKind, patient, redis_backend, replica, settings};

on_both_stores!(
    a_refusal_costs_nothing,
    a_changed_limit_applies_to_the_same_count,
    windows_have_any_length,
    burst_and_sustained_limits_combine,
    a_sliding_window_has_no_edge,
    a_weighted_window_fades,
    a_bucket_refills_under_pressure,
    counters_never_collide,
    a_month_follows_the_calendar,
    days_weeks_and_years_follow_the_calendar,
    time_that_steps_back_grants_nothing,
    routes_set_the_cost,
);

async fn a_refusal_costs_nothing(store: StoreKind) {
    let policy = "limits: [{ name: team, per: team, window: 10/min }, { name: member, per: [team, user], window: 3/min }]";
    let rig = Rig::start(store, policy).await;
    assert_eq!(rig.passes(8, "team=alder user=ivo").await, 3);
    let una = rig.check("team=alder user=una").await;
    assert_eq!((una.status, una.left("team")), (200, 6));
}

async fn a_changed_limit_applies_to_the_same_count(store: StoreKind) {
    for size in [
        "window: N/h",
        "window: N/h, style: fixed",
        "window: N/h, style: weighted",
        "rate: N/h",
        "quota: N/day",
        "concurrent: N",
    ] {
        let policy = |count: &str| {
            format!(
                "limits: [{{ name: hourly, per: tenant, {} }}]",
                size.replace('N', count)
            )
        };
        let rig = Rig::start(store, &policy("4")).await;
        assert_eq!(rig.passes(15, "tenant=birch").await, 4, "{size}");
        rig.set_policy(&policy("7"));
        assert_eq!(rig.passes(15, "tenant=birch").await, 3, "{size}");
        rig.set_policy(&policy("2"));
        let answer = rig.check("tenant=birch").await;
        assert_eq!((answer.status, answer.left("hourly")), (429, 0), "{size}");
    }
}

async fn windows_have_any_length(store: StoreKind) {
    let policy = "
        limits:
          - { name: short, per: short, window: 3/10s, style: fixed }
          - { name: long, per: long, window: 20/5min, style: fixed }";
    let rig = Rig::start(store, policy).await;
    rig.at("12:00:04");
    assert_eq!(rig.passes(3, "short=a").await, 3);
    let fourth = rig.check("short=a").await;
    assert_eq!(
        (fourth.status, &fourth.limit("short")["reset"]),
        (429, &6.into())
    );

    rig.at("12:01:00");
    assert_eq!(rig.passes(20, "long=a").await, 20);
    rig.at("12:04:59");
    assert_eq!(rig.passes(1, "long=a").await, 0);
    rig.at("12:05:00");
    assert_eq!(rig.passes(1, "long=a").await, 1);
}

async fn burst_and_sustained_limits_combine(store: StoreKind) {
    let policy = "limits: [{ name: burst, per: user, window: 4/s }, { name: sustained, per: user, window: 10/min }]";
    let rig = Rig::start(store, policy).await;
    for expected in [4, 4, 2, 0] {
        assert_eq!(rig.passes(6, "user=a").await, expected);
        rig.advance(SECOND);
    }
}

async fn a_sliding_window_has_no_edge(store: StoreKind) {
    let rig = Rig::start(
        store,
        "limits: [{ name: minute, per: user, window: 10/min }]",
    )
    .await;
    for (when, expected) in [
        ("12:00:59", 10),
        ("12:01:00", 0),
        ("12:01:58.999", 0),
        ("12:02:00", 10),
    ] {
        rig.at(when);
        assert_eq!(rig.passes(12, "user=a").await, expected, "{when}");
    }
}

async fn a_weighted_window_fades(store: StoreKind) {
    let rig = Rig::start(
        store,
        "limits: [{ name: minute, per: user, window: 100/min, style: weighted }]",
    )
    .await;
    assert_eq!(rig.passes(1, "user=a cost=80").await, 1);
    // Three quarters of the 80 still count.
    rig.at("12:01:15");
    assert_eq!(rig.passes(50, "user=a").await, 40);
}

async fn a_bucket_refills_under_pressure(store: StoreKind) {
    let rig = Rig::start(
        store,
        "limits: [{ name: bucket, per: user, rate: 1/2s, burst: 5 }]",
    )
    .await;
    assert_eq!(rig.passes(6, "user=a").await, 5);
    rig.advance(500 * MILLISECOND);
    let mut passed_at = Vec::new();
    for second in 0..=10 {
        passed_at.extend(rig.check("user=a").await.passed().then_some(second));
        rig.advance(SECOND);
    }
    assert_eq!(passed_at, [2, 4, 6, 8, 10]);
}

async fn counters_never_collide(store: StoreKind) {
    let policy = "
        limits:
          - { name: member, per: [org, user], window: 1/h }
          - { name: small, per: client, window: 2/h }
          - { name: large, per: client, window: 50/h }";
    let rig = Rig::start(store, policy).await;
    for call in [
        "org=a_user_b user=c",
        "org=a user=b_user_c",
        "org=ab user=c",
        "org=a user=bc",
        "org=bc user=a",
    ] {
        assert_eq!(rig.passes(2, call).await, 1, "{call}");
    }
    assert_eq!(rig.passes(5, "client=a").await, 2);
}

#[tokio::test]
async fn replicas_with_skewed_clocks_agree() {
    // Long enough that the real clock, which Redis goes by, is unlikely to end a period meanwhile.
    for (size, skew) in [
        ("window: 10/min", 90 * SECOND),
        ("rate: 10/h", 90 * SECOND),
        ("quota: 10/year", 1000 * DAY),
    ] {
        let redis = Redis::start();
        let mut replicas = Vec::new();
        for offset in [0, skew] {
            let own_clock = Clock::manual(Clock::system().now() + offset);
            let backend = redis_backend(patient(&redis), TimeSource::Redis { own_clock });
            let policy = format!("limits: [{{ name: limit, per: user, {size} }}]");
            replicas.push(replica(&policy, settings(backend)).await);
        }
        let mut passed = 0;
        for (_, client) in replicas.iter().cycle().take(30) {
            passed += usize::from(client.check("user=a").await.passed());
        }
        assert_eq!(passed, 10, "{size}");
    }
}

async fn a_month_follows_the_calendar(store: StoreKind) {
    let rig = Rig::start(
        store,
        "limits: [{ name: monthly, per: tenant, quota: 2/month }]",
    )
    .await;
    rig.at("2028-02-01T00:00:00");
    assert_eq!(rig.passes(3, "tenant=a").await, 2);
    rig.at("2028-02-29T23:59:00");
    let refused = rig.check("tenant=a").await;
    assert_eq!(refused.refusal(), (429, "quota", "monthly"));
    assert_eq!(
        (&refused.limit("monthly")["reset"], refused.retry_after()),
        (&60.into(), Some(60))
    );
    rig.at("2028-03-01T00:00:00");
    assert_eq!(rig.passes(3, "tenant=a").await, 2);
}

async fn days_weeks_and_years_follow_the_calendar(store: StoreKind) {
    // The rig starts on a Monday.
    for (cycle, next) in [
        ("day", "2028-01-11"),
        ("week", "2028-01-17"),
        ("year", "2029-01-01"),
    ] {
        let rig = Rig::start(
            store,
            &format!("limits: [{{ name: quota, per: tenant, quota: 1/{cycle} }}]"),
        )
        .await;
        assert_eq!(rig.passes(2, "tenant=a").await, 1);
        rig.store
            .clock
            .set(crate::support::rig::time(&format!("{next}T00:00:00")) - 1);
        assert_eq!(rig.passes(1, "tenant=a").await, 0, "{cycle}");
        rig.advance(1);
        assert_eq!(rig.passes(2, "tenant=a").await, 1, "{cycle}");
    }
}

async fn time_that_steps_back_grants_nothing(store: StoreKind) {
    for size in [
        "rate: 3/min",
        "window: 3/min",
        "window: 3/min, style: fixed",
        "window: 3/min, style: weighted",
        "quota: 3/day",
    ] {
        let rig = Rig::start(
            store,
            &format!("limits: [{{ name: limit, per: user, {size} }}]"),
        )
        .await;
        rig.at("00:00:01");
        assert_eq!(rig.passes(2, "user=a").await, 2);
        rig.at("2028-01-09T23:50:00");
        assert_eq!(rig.passes(3, "user=a").await, 1, "{size}");
        rig.at("00:00:02");
        assert_eq!(rig.passes(3, "user=a").await, 0, "{size}");
    }
}

async fn routes_set_the_cost(store: StoreKind) {
    let policy = "
        routes:
          - { name: update, match: 'POST /payments/{object}', cost: 5 }
        limits:
          - { name: points, per: tenant, window: 100/h }
          - { name: calls, per: [tenant, route], window: 100/h, counts: requests }
          - { name: object, per: [tenant, object], routes: update, window: 2/h, counts: requests }";
    let rig = Rig::start(store, policy).await;
    let first = rig.check("tenant=a method=POST path=/payments/p1").await;
    assert_eq!(
        (
            first.left("points"),
            first.left("calls"),
            first.left("object")
        ),
        (95, 99, 1)
    );
    assert_eq!(
        rig.passes(3, "tenant=a method=POST path=/payments/p1")
            .await,
        1
    );
    assert_eq!(
        rig.check("tenant=a route=update path=/payments/p2 method=POST")
            .await
            .left("points"),
        85
    );
    assert_eq!(
        rig.check("tenant=a route=update cost=20")
            .await
            .left("points"),
        65
    );

    let unlisted = rig.check("tenant=a method=GET path=/payments/p1").await;
    assert_eq!(
        unlisted.body["limits"].as_array().unwrap().len(),
        1,
        "limits per route skip `other`"
    );
    assert_eq!(unlisted.left("points"), 64);
}
