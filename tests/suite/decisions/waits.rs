//! `Retry-After` is short while a limit's room is only held by calls in flight, since any of them
//! may end in a moment. Once settled amounts fill the limit, it is the true wait.

use weir::time::SECOND;

use crate::support::client::Answer;
use crate::support::project_file;
use crate::support::rig::{Rig, StoreKind};

on_both_stores!(
    a_wait_for_slots_is_a_second,
    a_limit_full_of_estimates_says_a_short_wait,
    the_short_wait_grows_with_the_age_of_the_newest_call,
    parallel_logins_wait_a_second_until_they_have_failed,
    a_spent_limit_beside_held_slots_says_the_true_wait,
);

/// From noon on 10 January, where the rig's clock starts, to the end of the month.
const REST_OF_THE_MONTH: u64 = (21 * 24 + 12) * 3_600;

async fn open_calls(rig: &Rig, count: usize, call: &str) -> Vec<Answer> {
    let mut calls = Vec::new();
    for _ in 0..count {
        let checked = rig.check(call).await;
        assert!(checked.passed(), "{checked:?}");
        calls.push(checked);
    }
    calls
}

async fn finish_all(rig: &Rig, calls: &[Answer], report: &str) {
    for checked in calls {
        assert_eq!(rig.finish(checked, report).await.status, 200);
    }
}

async fn wait(rig: &Rig, call: &str) -> u64 {
    let refused = rig.check(call).await;
    refused
        .retry_after()
        .unwrap_or_else(|| panic!("no wait in {refused:?}"))
}

async fn a_wait_for_slots_is_a_second(store: StoreKind) {
    for limit in [
        "per: tenant, concurrent: 2, hold: 30min",
        "per: tenant, concurrent: 2",
        "concurrent: 2, hold: 30min",
        "concurrent: 4, hold: 30min, shed: { normal: 50% }",
        "concurrent: 3, hold: 30min, fair: tenant",
    ] {
        let rig = Rig::start(store, &format!("limits: [{{ name: jobs, {limit} }}]")).await;
        open_calls(&rig, 2, "tenant=a").await;
        assert_eq!(wait(&rig, "tenant=a").await, 1, "{limit}");
        rig.advance(20 * SECOND);
        assert_eq!(wait(&rig, "tenant=a").await, 1, "{limit}");
    }
}

async fn a_limit_full_of_estimates_says_a_short_wait(store: StoreKind) {
    for (limit, true_wait) in [
        (
            "quota: 8000/month, counts: tokens, reserve: 4000",
            REST_OF_THE_MONTH,
        ),
        ("window: 8000/h, counts: tokens, reserve: 4000", 3_600),
        (
            "window: 8000/h, style: fixed, counts: tokens, reserve: 4000",
            3_600,
        ),
        ("rate: 8000/h, counts: tokens, reserve: 4000", 1_800),
        ("window: 2/h, settle: true", 3_600),
        (
            "quota: 2/month, outcome: { status: 2xx }",
            REST_OF_THE_MONTH,
        ),
    ] {
        let policy = format!("limits: [{{ name: own, per: tenant, {limit} }}]");
        let rig = Rig::start(store, &policy).await;
        let calls = open_calls(&rig, 2, "tenant=a").await;
        assert_eq!(wait(&rig, "tenant=a").await, 1, "{limit}");

        let report = "tokens=4000 cost=1 status=200";
        finish_all(&rig, &calls[..1], report).await;
        assert_eq!(wait(&rig, "tenant=a").await, 1, "{limit}");
        finish_all(&rig, &calls[1..], report).await;
        assert_eq!(wait(&rig, "tenant=a").await, true_wait, "{limit}");
    }
}

async fn the_short_wait_grows_with_the_age_of_the_newest_call(store: StoreKind) {
    let policy =
        "limits: [{ name: own, per: tenant, quota: 8000/month, counts: tokens, reserve: 4000 }]";
    let rig = Rig::start(store, policy).await;
    open_calls(&rig, 1, "tenant=a").await;
    rig.advance(100 * SECOND);
    open_calls(&rig, 1, "tenant=a").await;
    rig.advance(20 * SECOND);
    assert_eq!(wait(&rig, "tenant=a").await, 20);

    // The tickets have expired, so the estimates are there to stay.
    rig.advance(3_480 * SECOND);
    assert_eq!(wait(&rig, "tenant=a").await, REST_OF_THE_MONTH - 3_600);
}

async fn parallel_logins_wait_a_second_until_they_have_failed(store: StoreKind) {
    let policy = project_file("config/login.yaml").replace("domain: login", "domain: api");
    let rig = Rig::start(store, &policy).await;
    let login = "account=una remote_address=192.0.2.1";

    let good_logins = open_calls(&rig, 5, login).await;
    assert_eq!(wait(&rig, login).await, 1);
    finish_all(&rig, &good_logins, "status=200").await;

    let bad_logins = open_calls(&rig, 5, login).await;
    assert_eq!(wait(&rig, login).await, 1);
    finish_all(&rig, &bad_logins, "status=401").await;
    assert_eq!(wait(&rig, login).await, 3_600);
}

async fn a_spent_limit_beside_held_slots_says_the_true_wait(store: StoreKind) {
    let policy = "
        limits:
          - { name: jobs, per: tenant, concurrent: 2, hold: 2h }
          - { name: hourly, per: tenant, window: 2/h }";
    let rig = Rig::start(store, policy).await;
    open_calls(&rig, 2, "tenant=a").await;
    assert_eq!(wait(&rig, "tenant=a").await, 3_600);
}
