//! A limit that is unlimited for a caller has no block, and the caller's other limits still count.

use serde_json::json;

use super::usage::used;
use crate::support::rig::{Rig, StoreKind};

on_both_stores!(
    refunded_use_counts_towards_no_block,
    estimates_alone_start_no_block,
    estimates_alone_start_no_block_on_an_earned_limit,
    an_unlimited_plan_ends_the_block,
    an_unlimited_override_ends_the_block,
    an_unlimited_reload_ends_the_block,
    an_unlimited_plan_ends_a_block_that_outcomes_started,
);

fn policy(blocking_limit: &str) -> String {
    format!(
        "
        limits:
          - {{ name: hourly, per: tenant, window: 5/h }}
          - {{ name: monthly, per: tenant, block_for: 1h, {blocking_limit} }}
        plans: {{ internal: {{ monthly: unlimited }} }}"
    )
}

/// One call passes, and the next starts the block.
async fn start_the_block(rig: &Rig) {
    assert_eq!(rig.passes(2, "tenant=a").await, 1);
    let blocked = rig.check("tenant=a").await;
    assert_eq!(blocked.refusal(), (429, "blocked", "monthly"));
}

async fn assert_the_hourly_limit_holds(rig: &Rig, call: &str) {
    assert_eq!(rig.passes(200, call).await, 4);
    assert_eq!(rig.check(call).await.refusal(), (429, "rate", "hourly"));
    assert_eq!(used(rig.next(), "a", "hourly").await, 5);
}

async fn an_unlimited_plan_ends_the_block(store: StoreKind) {
    for limit in [
        "quota: 1/month",
        "quota: 1/30d",
        "quota: 0/day, overage: 1",
        "window: 1/h",
        "rate: 1/h",
        "concurrent: 1",
    ] {
        let rig = Rig::start(store, &policy(limit)).await;
        start_the_block(&rig).await;
        assert_the_hourly_limit_holds(&rig, "tenant=a plan=internal").await;
    }
}

async fn an_unlimited_override_ends_the_block(store: StoreKind) {
    let rig = Rig::start(store, &policy("quota: 1/month")).await;
    start_the_block(&rig).await;
    rig.set(
        "PUT tenants/a/overrides/monthly",
        json!({ "value": "unlimited" }),
    )
    .await;
    assert_the_hourly_limit_holds(&rig, "tenant=a").await;
    assert_eq!(used(rig.next(), "a", "monthly").await, 5);
}

async fn an_unlimited_reload_ends_the_block(store: StoreKind) {
    let rig = Rig::start(store, &policy("quota: 1/month")).await;
    start_the_block(&rig).await;
    rig.set_policy(&policy("quota: unlimited/month"));
    assert_the_hourly_limit_holds(&rig, "tenant=a").await;
    assert_eq!(used(rig.next(), "a", "monthly").await, 5);
}

async fn an_unlimited_plan_ends_a_block_that_outcomes_started(store: StoreKind) {
    let rig = Rig::start(store, &policy("quota: 1/month, outcome: { status: 401 }")).await;
    let failed = rig.check("tenant=a").await;
    assert_eq!(rig.finish(&failed, "status=401").await.status, 200);
    let blocked = rig.check("tenant=a").await;
    assert_eq!(blocked.refusal(), (429, "blocked", "monthly"));
    assert_the_hourly_limit_holds(&rig, "tenant=a plan=internal").await;
}

async fn estimates_alone_start_no_block(store: StoreKind) {
    let size = "window: 10000/h, counts: tokens, reserve: 4000, block_for: 2h";
    let rig = Rig::start(
        store,
        &format!("limits: [{{ name: t, per: tenant, {size} }}]"),
    )
    .await;
    let first = rig.check("tenant=a").await;
    let second = rig.check("tenant=a").await;
    assert_eq!(rig.check("tenant=a").await.retry_after(), Some(1));
    rig.finish(&first, "tokens=10").await;
    rig.finish(&second, "tokens=10").await;

    let third = rig.check("tenant=a").await;
    assert_eq!(third.status, 200);
    rig.finish(&third, "tokens=9000").await;
    assert_eq!(rig.check("tenant=a").await.retry_after(), Some(7_200));
}

async fn refunded_use_counts_towards_no_block(store: StoreKind) {
    let size = "window: 5/h, outcome: { status: 401 }, block_for: 1h";
    let rig = Rig::start(
        store,
        &format!("limits: [{{ name: logins, per: user, {size} }}]"),
    )
    .await;
    let fail = async || rig.finish(&rig.check("user=a").await, "status=401").await;
    for _ in 0..4 {
        fail().await;
    }
    assert_eq!(rig.amend("refund", "user=a cost=4").await.left("logins"), 5);
    fail().await;
    assert_eq!(rig.check("user=a").await.status, 200);
}

async fn estimates_alone_start_no_block_on_an_earned_limit(store: StoreKind) {
    let policy = "
        routes: [{ name: pay }, { name: chat }]
        limits:
          - { name: paid, per: tenant, routes: pay, quota: unlimited/30d }
          - name: tokens
            per: tenant
            routes: chat
            window: 5000/h
            earn: { each: 10000, from: paid }
            counts: tokens
            reserve: 4000
            block_for: 2h";
    let rig = Rig::start(store, policy).await;
    assert!(rig.check("tenant=a route=pay").await.passed());
    let chat = async || rig.check("tenant=a route=chat").await;
    let first = chat().await;
    rig.finish(&first, "tokens=3000").await;
    let second = chat().await;
    assert_eq!(chat().await.retry_after(), Some(1));
    rig.finish(&second, "tokens=10").await;

    let third = chat().await;
    assert_eq!(third.status, 200);
    rig.finish(&third, "tokens=6000").await;
    assert_eq!(chat().await.retry_after(), Some(7_200));
}
