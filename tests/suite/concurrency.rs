//! `concurrent` limits: how slots are taken, renewed and returned.

use serde_json::json;
use weir::time::{MILLISECOND, SECOND};

use crate::support::client::Answer;
use crate::support::rig::{Rig, StoreKind};

on_both_stores!(
    slots_come_back,
    layers_agree,
    a_late_finish_frees_nobody_elses_slot,
    long_work_renews_its_slot,
    many_holders_each_free_one
);

const TWO_AT_ONCE: &str = "limits: [{ name: jobs, per: tenant, concurrent: 2, hold: 5s }]";

async fn slots_come_back(store: StoreKind) {
    let rig = Rig::start(store, TWO_AT_ONCE).await;
    let a = rig.check("tenant=t").await;
    let b = rig.check("tenant=t").await;
    assert!(a.passed() && b.passed());
    let c = rig.check("tenant=t").await;
    assert_eq!(
        (c.refusal(), c.retry_after()),
        ((429, "concurrency", "jobs"), Some(1))
    );

    assert_eq!(rig.finish(&a, "").await.body["repeated"], false);
    assert_eq!(rig.finish(&a, "").await.body["repeated"], true);
    // B is never finished, while the other slot is taken and freed all the time.
    for _ in 0..200 {
        let steady = rig.check("tenant=t").await;
        assert_eq!((steady.status, rig.passes(1, "tenant=t").await), (200, 0));
        rig.advance(25 * MILLISECOND);
        rig.finish(&steady, "").await;
    }
    assert_eq!(rig.passes(3, "tenant=t").await, 2);
}

async fn layers_agree(store: StoreKind) {
    let policy = "limits: [{ name: once, per: tenant, concurrent: 1, hold: 1h }, { name: minute, per: tenant, window: 2/min }]";
    let rig = Rig::start(store, policy).await;
    let a = rig.check("tenant=t").await;
    assert_eq!(
        rig.check("tenant=t").await.refusal(),
        (429, "concurrency", "once")
    );
    rig.finish(&a, "").await;
    let c = rig.check("tenant=t").await;
    assert_eq!((c.status, c.left("minute")), (200, 0));
    rig.finish(&c, "").await;
    let d = rig.check("tenant=t").await;
    assert_eq!(
        (d.refusal(), d.left("once"), d.body.get("ticket")),
        ((429, "rate", "minute"), 1, None)
    );
}

async fn a_late_finish_frees_nobody_elses_slot(store: StoreKind) {
    let rig = Rig::start(store, TWO_AT_ONCE).await;
    let late = rig.check("tenant=t").await;
    rig.advance(5 * SECOND);
    assert_eq!(rig.passes(3, "tenant=t").await, 2);
    assert_eq!(rig.finish(&late, "").await.refusal(), (410, "expired", ""));
    assert_eq!(rig.passes(1, "tenant=t").await, 0);
}

async fn renew(rig: &Rig, checked: &Answer) -> Answer {
    rig.next()
        .post("/v1/renew", json!({ "ticket": checked.ticket() }))
        .await
}

async fn long_work_renews_its_slot(store: StoreKind) {
    let rig = Rig::start(
        store,
        "limits: [{ name: jobs, per: tenant, concurrent: 1, hold: 5s }]",
    )
    .await;
    let long = rig.check("tenant=t").await;
    for _ in 0..5 {
        rig.advance(4 * SECOND);
        assert_eq!(
            (
                renew(&rig, &long).await.status,
                rig.passes(1, "tenant=t").await
            ),
            (200, 0)
        );
    }
    assert_eq!(rig.finish(&long, "").await.body["repeated"], false);
    assert_eq!(renew(&rig, &long).await.refusal(), (410, "closed", ""));

    let lapsed = rig.check("tenant=t").await;
    rig.advance(5 * SECOND);
    assert_eq!(renew(&rig, &lapsed).await.refusal(), (410, "expired", ""));
    assert_eq!(rig.passes(2, "tenant=t").await, 1);
}

/// More holders than get a slice each, and more tickets than share a ledger.
async fn many_holders_each_free_one(store: StoreKind) {
    let rig = Rig::start(
        store,
        "limits: [{ name: jobs, per: tenant, concurrent: 400 }]",
    )
    .await;
    let mut holders = Vec::new();
    for _ in 0..400 {
        holders.push(rig.check("tenant=t").await);
        rig.advance(7 * MILLISECOND);
    }
    for holder in holders.iter().step_by(2).chain(holders.iter().step_by(4)) {
        assert_eq!(rig.finish(holder, "").await.status, 200);
    }
    assert_eq!(rig.passes(250, "tenant=t").await, 200);
}
