//! A renewal keeps everything about a call open: its slots, its amounts and its late finish.

use std::time::Duration;

use serde_json::json;
use weir::time::{DAY, MINUTE, SECOND};

use super::usage::used;
use crate::support::client::{Answer, Client};
use crate::support::fleet::Cluster;
use crate::support::process::Weir;
use crate::support::rig::{Rig, StoreKind};

on_both_stores!(
    an_observed_slot_that_has_lapsed_stops_no_renewal,
    a_long_renewed_call_is_in_flight_and_may_finish_late,
);

async fn renew(client: &Client, checked: &Answer) -> u16 {
    let body = json!({ "ticket": checked.ticket() });
    client.post("/v1/renew", body).await.status
}

async fn an_observed_slot_that_has_lapsed_stops_no_renewal(store: StoreKind) {
    let policy = "
        limits:
          - { name: jobs, per: tenant, concurrent: 1, hold: 1min }
          - { name: trial, per: tenant, concurrent: 5, hold: 5s, mode: observe }";
    let rig = Rig::start(store, policy).await;
    let checked = rig.check("tenant=a").await;
    rig.advance(50 * SECOND);
    assert_eq!(renew(rig.next(), &checked).await, 200);
    rig.advance(50 * SECOND);
    assert_eq!(rig.passes(1, "tenant=a").await, 0);
}

async fn a_long_renewed_call_is_in_flight_and_may_finish_late(store: StoreKind) {
    let policy = "
        ticket_life: 1d
        limits: [{ name: t, per: tenant, quota: 1000/month, counts: n }]";
    let rig = Rig::start(store, policy).await;
    let checked = rig.check("tenant=a n=1000").await;
    for _ in 0..4 {
        rig.advance(DAY - MINUTE);
        assert_eq!(renew(rig.next(), &checked).await, 200);
    }
    assert_eq!(rig.check("tenant=a").await.retry_after(), Some(1));

    rig.advance(DAY + MINUTE);
    assert_eq!(rig.finish(&checked, "n=1500").await.status, 200);
    assert_eq!(used(rig.next(), "a", "t").await, 1_500);
}

#[tokio::test]
async fn a_renewal_reaches_every_shard_of_its_finish() {
    let policy = "
domain: api
ticket_life: 3s
limits:
  - { name: jobs, concurrent: 5, hold: 3s }
  - { name: t, per: tenant, quota: 100000/month, counts: n }
  - { name: by-cost, per: user, window: 100000/h }";
    let cluster = Cluster::start(&[]).await;
    let weir = Weir::start(policy, &["--redis", &cluster.url(), "--redis-timeout=5s"]);
    let client = Client::of(&weir);
    let checked = client.check("tenant=a user=u n=4000 cost=4000").await;
    for _ in 0..4 {
        tokio::time::sleep(Duration::from_millis(900)).await;
        assert_eq!(renew(&client, &checked).await, 200);
    }

    let report = json!({ "ticket": checked.ticket(), "attributes": { "n": 100, "cost": 100 } });
    assert_eq!(client.post("/v1/finish", report).await.status, 200);
    assert_eq!(used(&client, "a", "t").await, 100);
    assert_eq!(client.check("user=u cost=0").await.left("by-cost"), 99_900);
}
