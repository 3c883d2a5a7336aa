//! One caller's amount cannot close a limit that all callers share for long. A finish or a charge
//! can at most fill its bucket, and it owes at most one period. The caller's own limits owe it all.

use weir::time::{MILLISECOND, MINUTE, SECOND};

use super::usage::used;
use crate::support::project_file;
use crate::support::rig::{Rig, StoreKind};

on_both_stores!(
    a_queue_or_a_block_is_no_way_around_the_bound,
    a_huge_finish_is_owed_by_its_tenant,
    a_huge_charge_is_owed_by_its_tenant,
    one_amount_fills_the_bucket_at_most,
    many_amounts_leave_a_debt_of_one_period_at_most,
    a_weighted_window_recovers_in_the_next_period,
);

const OTHER_TENANTS_LOGIN: &str = "tenant=cedar method=POST path=/v1/login";

async fn example(store: StoreKind) -> Rig {
    Rig::start(store, &project_file("config/example.yaml")).await
}

async fn assert_only_birch_owes(rig: &Rig, amount: u64) {
    rig.advance(SECOND);
    assert_eq!(rig.check(OTHER_TENANTS_LOGIN).await.status, 200);
    assert_eq!(rig.check("tenant=cedar").await.status, 200);
    assert_eq!(rig.check("tenant=birch").await.status, 429);
    assert_eq!(used(rig.next(), "birch", "monthly").await, amount);
    // The tenant's bucket has drained for a second, at 100 a second.
    assert_eq!(used(rig.next(), "birch", "global-rate").await, amount - 100);
}

async fn a_huge_finish_is_owed_by_its_tenant(store: StoreKind) {
    let rig = example(store).await;
    let checked = rig.check("tenant=birch cost=1").await;
    assert_eq!(rig.finish(&checked, "cost=5000000").await.status, 200);
    assert_only_birch_owes(&rig, 5_000_000).await;
}

async fn a_huge_charge_is_owed_by_its_tenant(store: StoreKind) {
    let rig = example(store).await;
    let charged = rig.amend("charge", "tenant=birch cost=5000000").await;
    assert_eq!(charged.status, 200);
    assert_only_birch_owes(&rig, 5_000_000).await;
}

/// The ways in which a limit is shared by all callers.
const SHARED: [&str; 5] = [
    "capacity: true",
    "capacity: false",
    "per: route",
    "per: [route, plan]",
    "per: region, capacity: true",
];

const CALL: &str = "route=chat plan=free region=eu";

async fn start_with(store: StoreKind, limit: &str) -> Rig {
    let policy = format!(
        "
        routes: [{{ name: chat }}]
        limits: [{{ name: shared, {limit} }}]
        plans: {{ free: {{}} }}"
    );
    Rig::start(store, &policy).await
}

async fn one_amount_fills_the_bucket_at_most(store: StoreKind) {
    for shared in SHARED {
        let rig = start_with(store, &format!("rate: 100/min, burst: 1000, {shared}")).await;
        let checked = rig.check(&format!("{CALL} cost=0")).await;
        assert_eq!(rig.finish(&checked, "cost=5000000").await.status, 200);
        rig.advance(6 * SECOND);
        assert_eq!(rig.passes(20, CALL).await, 10, "{shared}");

        rig.advance(10 * MINUTE);
        let charged = rig.amend("charge", &format!("{CALL} cost=5000000")).await;
        assert_eq!(charged.status, 200);
        rig.advance(6 * SECOND);
        assert_eq!(rig.passes(20, CALL).await, 10, "{shared}");
    }
}

async fn many_amounts_leave_a_debt_of_one_period_at_most(store: StoreKind) {
    for shared in SHARED {
        let rig = start_with(store, &format!("rate: 100/min, {shared}")).await;
        let mut open_calls = Vec::new();
        for _ in 0..10 {
            open_calls.push(rig.check(&format!("{CALL} cost=1")).await);
        }
        for checked in &open_calls {
            assert_eq!(rig.finish(checked, "cost=90").await.status, 200);
            let charged = rig.amend("charge", &format!("{CALL} cost=5000")).await;
            assert_eq!(charged.status, 200);
        }

        assert_eq!(rig.passes(1, CALL).await, 0, "{shared}");
        // The debt takes a minute to drain, and room for one call takes 600 ms more.
        rig.advance(MINUTE + 600 * MILLISECOND);
        assert_eq!(rig.passes(1, CALL).await, 1, "{shared}");
    }
}

async fn a_weighted_window_recovers_in_the_next_period(store: StoreKind) {
    let rig = start_with(store, "window: 100/min, style: weighted").await;
    for _ in 0..5 {
        assert_eq!(rig.amend("charge", "cost=5000000").await.status, 200);
    }
    assert_eq!(rig.passes(1, "").await, 0);
    rig.advance(MINUTE + 31 * SECOND);
    assert_eq!(rig.passes(1, "").await, 1);
}

async fn a_queue_or_a_block_is_no_way_around_the_bound(store: StoreKind) {
    for extra in [
        "max_queue: 1h",
        "per: model, fair: [tenant]",
        "per: [method]",
        "outcome: { status: 200 }, block_for: 1s",
    ] {
        let rig = start_with(store, &format!("rate: 100/s, counts: n, {extra}")).await;
        let call = |tenant| format!("tenant={tenant} model=large method=GET n=1");
        let mut checks = Vec::new();
        for _ in 0..10 {
            checks.push(rig.check(&call("costly")).await);
        }
        for checked in &checks {
            let finished = rig.finish(checked, "n=5000000 status=200").await;
            assert_eq!(finished.status, 200, "{extra}");
        }

        rig.advance(2 * weir::time::SECOND);
        for _ in 0..3 {
            let checked = rig.check(&call("other")).await;
            assert_eq!(checked.status, 200, "{extra}");
            rig.finish(&checked, "n=1 status=200").await;
        }
    }
}
