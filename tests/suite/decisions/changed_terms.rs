//! A call whose limit changes between its check and its finish harms no other call's count.

use serde_json::json;
use weir::time::{MINUTE, SECOND};

use super::usage::{usage, used};
use crate::support::rig::{Rig, StoreKind};

on_both_stores!(
    an_old_ticket_does_not_age_a_count_by_its_old_figures,
    an_old_ticket_does_not_let_slots_lapse_by_its_old_hold,
    an_upgrade_during_a_call_bills_no_overage,
    an_upgrade_during_a_call_starts_no_block,
    a_closed_period_is_billed_by_its_own_quota,
);

async fn an_old_ticket_does_not_age_a_count_by_its_old_figures(store: StoreKind) {
    for (old, new) in [
        ("window: 1000/min", "10000/h"),
        ("quota: 1000/1min", "10000/30d"),
        ("rate: 1000/s", "10000/3000d"),
    ] {
        let policy = format!("limits: [{{ name: t, per: tenant, counts: n, {old} }}]");
        let rig = Rig::start(store, &policy).await;
        let early = rig.check("tenant=a n=100").await;
        rig.set("PUT tenants/a/overrides/t", json!({ "value": new }))
            .await;
        assert!(rig.check("tenant=a n=5000").await.passed());
        rig.advance(5 * MINUTE);

        assert_eq!(rig.finish(&early, "n=300").await.status, 200);
        assert_eq!(used(rig.next(), "a", "t").await, 5_300, "{old}");
    }
}

async fn an_old_ticket_does_not_let_slots_lapse_by_its_old_hold(store: StoreKind) {
    let policy = |hold| {
        format!(
            "
            limits:
              - {{ name: jobs, per: tenant, concurrent: 3, hold: {hold} }}
              - {{ name: t, per: tenant, window: 1000/h, counts: n }}"
        )
    };
    let rig = Rig::start(store, &policy("10s")).await;
    let early = rig.check("tenant=a").await;
    rig.set_policy(&policy("1h"));
    assert_eq!(rig.passes(3, "tenant=a").await, 2);
    rig.advance(30 * SECOND);

    assert_eq!(rig.finish(&early, "").await.status, 200);
    assert_eq!(rig.passes(3, "tenant=a").await, 1);
}

async fn an_upgrade_during_a_call_bills_no_overage(store: StoreKind) {
    let policy = "
        limits: [{ name: t, per: tenant, counts: n, quota: 1000/month, overage: unlimited }]
        plans: { pro: { t: 100000/month } }";
    let rig = Rig::start(store, policy).await;
    let early = rig.check("tenant=a n=1").await;
    rig.set("PUT tenants/a/plan", json!({ "plan": "pro" }))
        .await;
    assert!(rig.check("tenant=a n=5000").await.passed());

    assert_eq!(rig.finish(&early, "n=500").await.status, 200);
    let current = &usage(rig.next(), "a", "t").await["current"];
    assert_eq!(current["used"], 5_500);
    assert_eq!(current["overage"], 0);
}

async fn an_upgrade_during_a_call_starts_no_block(store: StoreKind) {
    let size = "window: 1000/h, counts: n, outcome: { status: 2xx }, block_for: 1h";
    let rig = Rig::start(
        store,
        &format!("limits: [{{ name: t, per: tenant, {size} }}]"),
    )
    .await;
    let early = rig.check("tenant=a n=100").await;
    rig.set("PUT tenants/a/overrides/t", json!({ "value": "1000000/h" }))
        .await;
    let large = rig.check("tenant=a n=5000").await;
    rig.finish(&large, "status=200").await;

    rig.finish(&early, "status=200 n=99").await;
    assert!(rig.check("tenant=a n=1").await.passed());
}

async fn a_closed_period_is_billed_by_its_own_quota(store: StoreKind) {
    let policy = "limits: [{ name: t, per: tenant, counts: n, quota: 1000/day, overage: 50% }]";
    let rig = Rig::start(store, policy).await;
    rig.at("23:58:00");
    let until_midnight = json!({ "value": "1000000/day", "expires_in": "2min" });
    rig.set("PUT tenants/a/overrides/t", until_midnight).await;
    let checked = rig.check("tenant=a n=4000").await;
    rig.advance(3 * MINUTE);

    assert_eq!(rig.finish(&checked, "n=30000").await.status, 200);
    let yesterday = &usage(rig.next(), "a", "t").await["last"];
    assert_eq!(yesterday["used"], 30_000);
    assert_eq!(yesterday["overage"], 0);
}
