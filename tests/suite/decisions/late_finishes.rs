//! What a call used beyond its estimate is charged, even if the call outlasts its window or its ticket.

use weir::time::{DAY, HOUR, MINUTE};

use super::usage::{usage, used};
use crate::support::rig::{Rig, StoreKind};

on_both_stores!(
    the_excess_is_charged_when_the_window_is_gone,
    a_call_across_the_end_of_a_quotas_period_is_billed_once,
    an_expired_ticket_adds_its_excess_once,
    an_expired_ticket_without_an_excess_is_gone,
    an_expired_ticket_is_gone_after_a_day,
    an_expired_ticket_for_a_cost_is_gone_after_an_hour,
    a_reload_does_not_reopen_a_finished_ticket,
    a_ticket_that_was_finished_in_time_adds_nothing_later,
    an_expired_ticket_frees_nobody_elses_slot,
);

fn policy(size: &str, ticket_life: &str) -> String {
    format!(
        "
        ticket_life: {ticket_life}
        limits: [{{ name: tokens, per: tenant, counts: tokens, reserve: 100, {size} }}]"
    )
}

async fn tokens(rig: &Rig) -> u64 {
    used(rig.next(), "a", "tokens").await
}

async fn the_excess_is_charged_when_the_window_is_gone(store: StoreKind) {
    for (size, call_time) in [
        ("window: 1000/min", MINUTE),
        ("window: 1000/min", 10 * MINUTE),
        ("window: 1000/min, style: fixed", MINUTE),
        ("window: 1000/min, style: weighted", 2 * MINUTE),
        ("rate: 1000/min", 2 * MINUTE),
        ("quota: 1000/2h", 3 * HOUR),
        ("quota: 1000/day", 2 * DAY),
    ] {
        let rig = Rig::start(store, &policy(size, "3d")).await;
        let larger = rig.check("tenant=a").await;
        let smaller = rig.check("tenant=a").await;
        rig.advance(call_time);
        // The estimate has left the count, so nothing of it can be returned.
        assert_eq!(rig.finish(&smaller, "tokens=10").await.status, 200);
        assert_eq!(rig.finish(&larger, "tokens=700").await.status, 200);
        assert_eq!(tokens(&rig).await, 600, "{size}");
    }
}

async fn a_call_across_the_end_of_a_quotas_period_is_billed_once(store: StoreKind) {
    let rig = Rig::start(store, &policy("quota: 1000/day", "15min")).await;
    rig.at("23:59:00");
    let checked = rig.check("tenant=a").await;
    rig.advance(2 * MINUTE);
    assert_eq!(rig.finish(&checked, "tokens=700").await.status, 200);

    let report = usage(rig.next(), "a", "tokens").await;
    let yesterday = report["last"]["used"].as_u64().unwrap();
    let today = report["current"]["used"].as_u64().unwrap();
    assert_eq!(yesterday + today, 700);
}

async fn an_expired_ticket_adds_its_excess_once(store: StoreKind) {
    for (size, call_time, total) in [
        ("quota: 1000/month", 5 * MINUTE, 700),
        ("quota: 1000/month", 23 * HOUR, 700),
        ("window: 1000/h", 5 * MINUTE, 700),
        ("window: 1000/h", 2 * HOUR, 600),
        ("rate: 1000/h", 2 * HOUR, 600),
    ] {
        let rig = Rig::start(store, &policy(size, "1min")).await;
        let checked = rig.check("tenant=a").await;
        rig.advance(call_time);
        assert_eq!(
            rig.finish(&checked, "tokens=700").await.status,
            200,
            "{size}"
        );
        assert_eq!(tokens(&rig).await, total, "{size}");

        let again = rig.finish(&checked, "tokens=900").await;
        assert_eq!(again.body["repeated"], true, "{size}: {again:?}");
        assert_eq!(tokens(&rig).await, total, "{size}");
    }
}

async fn an_expired_ticket_without_an_excess_is_gone(store: StoreKind) {
    let rig = Rig::start(store, &policy("quota: 1000/month", "1min")).await;
    let checked = rig.check("tenant=a").await;
    rig.advance(5 * MINUTE);
    for report in ["tokens=100", "tokens=10", "tokens=lots", ""] {
        assert_eq!(rig.finish(&checked, report).await.status, 410, "{report}");
    }
    assert_eq!(tokens(&rig).await, 100);
}

async fn an_expired_ticket_is_gone_after_a_day(store: StoreKind) {
    let rig = Rig::start(store, &policy("quota: 1000/month", "1min")).await;
    let checked = rig.check("tenant=a").await;
    rig.advance(DAY + 2 * MINUTE);
    assert_eq!(rig.finish(&checked, "tokens=700").await.status, 410);
    assert_eq!(tokens(&rig).await, 100);
}

async fn an_expired_ticket_for_a_cost_is_gone_after_an_hour(store: StoreKind) {
    let policy = "ticket_life: 1min\nlimits: [{ name: tokens, per: tenant, quota: 1000/month }]";
    let rig = Rig::start(store, policy).await;
    let first = rig.check("tenant=a cost=100").await;
    let second = rig.check("tenant=a cost=100").await;
    rig.advance(HOUR);
    assert_eq!(rig.finish(&first, "cost=700").await.status, 200);
    rig.advance(MINUTE);
    assert_eq!(rig.finish(&second, "cost=700").await.status, 410);
    assert_eq!(tokens(&rig).await, 800);
}

async fn a_reload_does_not_reopen_a_finished_ticket(store: StoreKind) {
    let by_cost = "ticket_life: 1min\nlimits: [{ name: tokens, per: tenant, quota: 1000/month }]";
    let rig = Rig::start(store, by_cost).await;
    let checked = rig.check("tenant=a cost=100").await;
    let report = "cost=700 tokens=700";
    assert_eq!(rig.finish(&checked, report).await.status, 200);

    rig.advance(2 * HOUR);
    rig.set_policy(&policy("quota: 1000/month", "1min"));
    rig.finish(&checked, report).await;
    assert_eq!(tokens(&rig).await, 700);
}

async fn a_ticket_that_was_finished_in_time_adds_nothing_later(store: StoreKind) {
    let rig = Rig::start(store, &policy("quota: 1000/month", "1min")).await;
    let checked = rig.check("tenant=a").await;
    assert_eq!(rig.finish(&checked, "tokens=700").await.status, 200);
    rig.advance(23 * HOUR);
    let again = rig.finish(&checked, "tokens=700").await;
    assert_eq!(again.body["repeated"], true, "{again:?}");
    assert_eq!(tokens(&rig).await, 700);
}

async fn an_expired_ticket_frees_nobody_elses_slot(store: StoreKind) {
    let policy = "
        ticket_life: 1min
        limits:
          - { name: input, per: tenant, quota: 1000/month, counts: input, reserve: 100 }
          - { name: output, per: tenant, quota: 1000/month, counts: output, reserve: 100 }
          - { name: jobs, per: tenant, concurrent: 1, hold: 1min }";
    let rig = Rig::start(store, policy).await;
    let expired = rig.check("tenant=a").await;
    rig.advance(5 * MINUTE);
    assert!(rig.check("tenant=a").await.passed());

    assert_eq!(
        rig.finish(&expired, "input=10 output=700").await.status,
        200
    );
    assert_eq!(used(rig.next(), "a", "input").await, 200);
    assert_eq!(used(rig.next(), "a", "output").await, 800);
    assert_eq!(used(rig.next(), "a", "jobs").await, 1);
}
