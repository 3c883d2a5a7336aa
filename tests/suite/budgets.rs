//! Amounts that are known only after the response.

use futures_util::future::join_all;
use serde_json::json;
use weir::proto::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use weir::time::{HOUR, MINUTE, SECOND};

use crate::support::client::{descriptor, envoy_call};
use crate::support::rig::{Rig, StoreKind};

on_both_stores!(
    check_now_and_charge_later,
    reserve_settle_and_refund,
    budgets_pass_32_bits,
    a_difference_goes_to_the_window_that_reserved,
    a_missing_amount_keeps_the_estimate,
    bad_tickets_change_nothing,
    only_failed_logins_count,
    only_successes_are_billed,
    a_block_outlasts_its_window,
    only_known_failures_start_a_block,
    negative_hits_refund,
);

const SIZES: [&str; 5] = [
    "window: 1000/h",
    "window: 1000/h, style: fixed",
    "window: 1000/h, style: weighted",
    "rate: 1000/h",
    "quota: 1000/day",
];

fn tokens(size: &str) -> String {
    format!(
        "routes: [{{ name: chat }}]\nlimits: [{{ name: tokens, per: tenant, routes: chat, counts: tokens, {size} }}]"
    )
}

async fn check_now_and_charge_later(store: StoreKind) {
    for size in SIZES {
        let rig = Rig::start(store, &tokens(size)).await;
        for (tenant, spent) in [("a", 1300), ("b", 1000)] {
            let call = format!("route=chat tenant={tenant}");
            let checks = join_all((0..5).map(|_| rig.check(&call))).await;
            assert!(
                checks
                    .iter()
                    .all(|check| check.passed() && check.left("tokens") == 1000),
                "{size}"
            );
            assert_eq!(
                rig.finish(&checks[0], &format!("tokens={spent}"))
                    .await
                    .left("tokens"),
                0
            );
            let next = rig.check(&call).await;
            assert_eq!((next.status, next.left("tokens")), (429, 0), "{size}");
        }
        // All 1,300 were recorded, which is 300 over the limit, so a refund first pays those off.
        assert_eq!(
            rig.amend("refund", "route=chat tenant=a tokens=350")
                .await
                .left("tokens"),
            50,
            "{size}"
        );
        assert_eq!(
            rig.amend("charge", "route=chat tenant=a tokens=20")
                .await
                .left("tokens"),
            30,
            "{size}"
        );
    }
}

async fn reserve_settle_and_refund(store: StoreKind) {
    for size in SIZES {
        let rig = Rig::start(store, &tokens(size)).await;
        let mut checks =
            join_all((0..3).map(|_| rig.check("route=chat tenant=a tokens=400"))).await;
        checks.retain(|check| check.passed());
        assert_eq!(checks.len(), 2, "{size}");
        assert_eq!(
            rig.finish(&checks[0], "tokens=150").await.left("tokens"),
            450,
            "{size}"
        );
        let repeated = rig.finish(&checks[0], "tokens=150").await;
        assert_eq!(
            (repeated.left("tokens"), &repeated.body["repeated"]),
            (450, &true.into()),
            "{size}"
        );
        assert_eq!(
            rig.finish(&checks[1], "tokens=0").await.left("tokens"),
            850,
            "{size}"
        );
        assert_eq!(
            rig.amend("refund", "route=chat tenant=a tokens=5000")
                .await
                .left("tokens"),
            1000,
            "{size}"
        );
        assert_eq!(
            rig.passes(2, "route=chat tenant=a tokens=1000").await,
            1,
            "{size}"
        );
    }
}

async fn budgets_pass_32_bits(store: StoreKind) {
    let rig = Rig::start(
        store,
        "limits: [{ name: monthly, per: tenant, quota: 50_000_000_000/month }]",
    )
    .await;
    let charge = RateLimitDescriptor {
        hits_addend: Some(6_000_000_000),
        ..descriptor("tenant=a")
    };
    let response = rig.next().should_rate_limit(envoy_call([charge])).await;
    let status = &response.statuses[0];
    assert_eq!(
        (
            status.limit_remaining,
            status.current_limit.as_ref().unwrap().requests_per_unit
        ),
        (u32::MAX, u32::MAX)
    );
    assert_eq!(
        rig.check("tenant=a cost=0").await.left("monthly"),
        44_000_000_000
    );
    assert_eq!(rig.passes(1, "tenant=a cost=44000000001").await, 0);
    assert_eq!(
        rig.check("tenant=a cost=99999999999999999999999")
            .await
            .refusal(),
        (429, "too_large", "monthly")
    );
}

async fn a_difference_goes_to_the_window_that_reserved(store: StoreKind) {
    // A quota's last period is still billed. A fixed window's is gone, so the excess counts now.
    for (size, before_the_edge, left) in [
        ("window: 1000/h, style: fixed", "12:59:59", 100),
        ("quota: 1000/day", "23:59:59", 600),
    ] {
        let rig = Rig::start(store, &tokens(size)).await;
        rig.at(before_the_edge);
        let call = "route=chat tenant=a tokens=400";
        let less = rig.check(call).await;
        let more = rig.check(call).await;
        let unestimated = rig.check("route=chat tenant=a").await;
        rig.advance(2 * SECOND);
        assert_eq!(rig.check(call).await.left("tokens"), 600);
        assert_eq!(rig.finish(&less, "tokens=1").await.left("tokens"), 600);
        assert_eq!(rig.finish(&more, "tokens=900").await.left("tokens"), left);
        assert_eq!(
            rig.finish(&unestimated, "tokens=50").await.left("tokens"),
            left - 50
        );
    }

    let rig = Rig::start(store, &tokens("window: 1000/h")).await;
    let early = rig.check("route=chat tenant=a tokens=100").await;
    rig.advance(10 * MINUTE);
    rig.check("route=chat tenant=a tokens=200").await;
    assert_eq!(rig.finish(&early, "tokens=700").await.left("tokens"), 100);
    rig.advance(50 * MINUTE);
    assert_eq!(rig.check("route=chat tenant=a").await.left("tokens"), 800);
}

async fn a_missing_amount_keeps_the_estimate(store: StoreKind) {
    let rig = Rig::start(
        store,
        &tokens("window: 1000/h, reserve: 300, max_per_call: 500"),
    )
    .await;
    let finished = rig.check("route=chat tenant=a").await;
    let _never_finished = rig.check("route=chat tenant=a").await;
    assert_eq!(
        rig.finish(&finished, "status=200").await.left("tokens"),
        400
    );
    let large = rig.check("route=chat tenant=b tokens=501").await;
    assert_eq!(
        (large.refusal(), large.retry_after()),
        ((429, "too_large", "tokens"), None)
    );
    assert_eq!(
        rig.check("route=chat tenant=b tokens=500")
            .await
            .left("tokens"),
        500
    );
}

async fn bad_tickets_change_nothing(store: StoreKind) {
    let rig = Rig::start(store, &tokens("window: 1000/h")).await;
    let checked = rig.check("route=chat tenant=a tokens=400").await;
    let foreign = Rig::start(store, &tokens("window: 1000/h"))
        .await
        .check("route=chat tenant=a tokens=400")
        .await;
    let ticket = checked.ticket();
    let altered = (0..ticket.len()).map(|at| {
        format!(
            "{}{}{}",
            &ticket[..at],
            if &ticket[at..=at] == "A" { "B" } else { "A" },
            &ticket[at + 1..]
        )
    });
    for forged in altered.chain(["", "none", &ticket[1..], foreign.ticket()].map(String::from)) {
        let answer = rig
            .next()
            .post(
                "/v1/finish",
                json!({ "ticket": forged, "attributes": { "tokens": 0 } }),
            )
            .await;
        assert_eq!(answer.refusal(), (400, "forged", ""));
    }
    rig.advance(15 * MINUTE);
    assert_eq!(
        rig.finish(&checked, "tokens=0").await.refusal(),
        (410, "expired", "")
    );
    assert_eq!(rig.check("route=chat tenant=a").await.left("tokens"), 600);
}

async fn only_failed_logins_count(store: StoreKind) {
    let rig = Rig::start(
        store,
        "limits: [{ name: failures, per: account, window: 3/h, outcome: { status: 401 } }]",
    )
    .await;
    for _ in 0..10 {
        assert_eq!(
            rig.finish(&rig.check("account=a").await, "status=200")
                .await
                .left("failures"),
            3
        );
    }
    let mut parallel = join_all((0..20).map(|_| rig.check("account=a"))).await;
    parallel.retain(|attempt| attempt.passed());
    assert_eq!(
        parallel.len(),
        3,
        "attempts count while their outcome is unknown"
    );
    for (attempt, (report, left)) in
        parallel
            .iter()
            .zip([("status=401", 0), ("", 0), ("status=302", 1)])
    {
        assert_eq!(
            rig.finish(attempt, report).await.left("failures"),
            left,
            "{report}"
        );
    }
    for (account, status) in ["0", "401.0", "401Unauthorized", "-", "4010"]
        .into_iter()
        .enumerate()
    {
        let attempt = rig.check(&format!("account={account}")).await;
        assert_eq!(
            rig.finish(&attempt, &format!("status={status}"))
                .await
                .left("failures"),
            2,
            "{status}"
        );
    }
}

async fn only_successes_are_billed(store: StoreKind) {
    let rig = Rig::start(
        store,
        "limits: [{ name: billed, per: tenant, quota: 100/month, outcome: { status: 2xx } }]",
    )
    .await;
    for (report, left) in [
        ("status=204", 90),
        ("status=500", 90),
        ("status=404 cost=7", 90),
        ("status=200 cost=7", 83),
    ] {
        assert_eq!(
            rig.finish(&rig.check("tenant=a cost=10").await, report)
                .await
                .left("billed"),
            left,
            "{report}"
        );
    }
}

async fn a_block_outlasts_its_window(store: StoreKind) {
    let rig = Rig::start(
        store,
        "limits: [{ name: search, per: user, window: 2/10s, block_for: 1h }]",
    )
    .await;
    assert_eq!(rig.passes(2, "user=a").await, 2);
    rig.advance(10 * SECOND);
    assert_eq!(
        rig.passes(2, "user=a").await,
        2,
        "using a limit up is not hitting it"
    );
    let hit = rig.check("user=a").await;
    assert_eq!(
        (hit.refusal(), hit.retry_after()),
        ((429, "rate", "search"), Some(3600))
    );
    rig.advance(HOUR - SECOND);
    let blocked = rig.check("user=a").await;
    assert_eq!(
        (
            blocked.refusal(),
            blocked.retry_after(),
            blocked.left("search")
        ),
        ((429, "blocked", "search"), Some(1), 0)
    );
    assert_eq!(rig.passes(1, "user=b").await, 1);
    rig.advance(SECOND);
    assert_eq!(rig.passes(2, "user=a").await, 2);
}

async fn only_known_failures_start_a_block(store: StoreKind) {
    let policy = "limits: [{ name: failures, per: account, window: 5/min, outcome: { status: 401 }, block_for: 1h }]";
    let rig = Rig::start(store, policy).await;
    let pending = [
        rig.check("account=a cost=2").await,
        rig.check("account=a cost=2").await,
    ];
    assert_eq!(rig.passes(1, "account=a cost=2").await, 0);
    rig.finish(&pending[0], "status=200").await;
    rig.finish(&pending[1], "status=401").await;
    rig.finish(&rig.check("account=a cost=2").await, "status=401")
        .await;
    rig.advance(10 * MINUTE);
    let blocked = rig.check("account=a cost=2").await;
    assert_eq!(
        (blocked.refusal(), blocked.retry_after()),
        ((429, "blocked", "failures"), Some(3000))
    );
}

async fn negative_hits_refund(store: StoreKind) {
    let policy = "limits: [{ name: points, per: tenant, window: 100/h }, { name: calls, per: tenant, window: 5/h, counts: requests }]";
    let rig = Rig::start(store, policy).await;
    rig.check("tenant=a cost=100").await;
    for (hits, left) in [(30, 30), (500, 100)] {
        let refund = RateLimitDescriptor {
            hits_addend: Some(hits),
            is_negative_hits: true,
            ..descriptor("tenant=a")
        };
        let response = rig.next().should_rate_limit(envoy_call([refund])).await;
        assert_eq!(
            (response.overall_code, response.statuses[0].limit_remaining),
            (1, left)
        );
    }
    assert_eq!(
        rig.check("tenant=a").await.left("calls"),
        3,
        "a refund is not a request"
    );
}
