//! A cluster of three shards.

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::json;

use super::replica::{paid, passes, start, until_counting};
use crate::support::client::{Client, descriptor, envoy_call};
use crate::support::fleet::Cluster;
use crate::support::process::Weir;
use crate::support::within;

const LAYERED: &str = "
domain: api
routes: [{ name: browse }, { name: pay, on_failure: deny }]
limits:
  - { name: guard, window: 5000/h }
  - { name: seats, concurrent: 50, when: { job: true } }
  - { name: hourly, per: tenant, window: 100/h }
  - { name: monthly, per: tenant, quota: 3/year, when: { billed: true } }
  - { name: tokens, per: user, window: 1000/h, counts: tokens }
  - { name: address, per: remote_address, window: 10/h }";

fn layered(cluster: &Cluster) -> (Weir, Client) {
    let weir = Weir::start(
        LAYERED,
        &[
            "--redis",
            &cluster.url(),
            "--redis-timeout=5s",
            "--workers=1",
        ],
    );
    let client = Client::of(&weir);
    (weir, client)
}

#[tokio::test]
async fn tenants_spread_and_a_global_limit_is_written_once_a_batch() {
    let cluster = Cluster::start(&[]).await;
    let replicas = [(); 3].map(|()| layered(&cluster));
    let calls = replicas
        .iter()
        .cycle()
        .zip(0..6_000)
        .map(|((_, client), tenant)| {
            client.should_rate_limit(envoy_call([descriptor(&format!("tenant=t{tenant}"))]))
        });
    let admitted = stream::iter(calls)
        .buffer_unordered(600)
        .filter(|answer| std::future::ready(answer.overall_code == 1))
        .count()
        .await;
    assert_eq!(admitted, 5_000);

    let counters = [0, 1, 2].map(|node| cluster.counters(node).len());
    assert!(
        counters.iter().all(|count| (1_700..2_300).contains(count)),
        "{counters:?}"
    );
    let writes = cluster.0.each_ref().map(|node| node.calls_of("set"));
    // Each tenant is written once, and the 1,000 that were refused once more.
    let for_the_guard = writes.iter().sum::<usize>() - 7_000;
    assert!(
        for_the_guard < 1_500,
        "{for_the_guard} writes for 5,000 calls"
    );
}

#[tokio::test]
async fn a_refusal_on_one_shard_is_given_back_on_the_others() {
    let cluster = Cluster::start(&[]).await;
    let (_weir, client) = layered(&cluster);
    for caller in 0..20 {
        let call = format!("tenant=t{caller} remote_address=192.0.2.{caller} billed=true");
        let answers = join_all((0..8).map(|_| client.check(&call))).await;
        assert_eq!(answers.iter().filter(|answer| answer.passed()).count(), 3);
        let refused = client.check(&call).await;
        assert_eq!(
            (
                refused.refusal(),
                refused.left("hourly"),
                refused.left("address")
            ),
            ((429, "quota", "monthly"), 97, 7)
        );

        assert_eq!(
            passes(&client, 7, &format!("remote_address=192.0.2.{caller}")).await,
            7
        );
        let both = client.check(&call).await;
        assert_eq!(
            both.body["violated-policies"],
            json!(["monthly", "address"]),
            "every limit is still read"
        );
    }
    assert_eq!(
        (
            passes(&client, 1, "cost=4800").await,
            passes(&client, 1, "cost=1").await
        ),
        (1, 0),
        "the guard holds just the 200"
    );
}

#[tokio::test]
async fn a_ticket_spans_shards() {
    let cluster = Cluster::start(&[]).await;
    let (_first, one) = layered(&cluster);
    let (_second, other) = layered(&cluster);
    let mut tickets = Vec::new();
    for user in 0..50 {
        tickets.push(
            one.check(&format!("user=u{user} tokens=400 job=true"))
                .await,
        );
    }
    assert_eq!(passes(&one, 1, "job=true").await, 0);
    for (checked, repeated) in tickets[..30]
        .iter()
        .map(|checked| (checked, false))
        .chain(tickets[..30].iter().map(|checked| (checked, true)))
    {
        other
            .post("/v1/renew", json!({ "ticket": checked.ticket() }))
            .await;
        let finished = other
            .post(
                "/v1/finish",
                json!({ "ticket": checked.ticket(), "attributes": { "tokens": 150 } }),
            )
            .await;
        assert_eq!(
            (finished.left("tokens"), &finished.body["repeated"]),
            (850, &json!(repeated))
        );
    }
    assert_eq!(passes(&one, 40, "job=true").await, 30);
}

#[tokio::test]
async fn a_dead_shard_affects_only_its_own_keys() {
    // Each shard dies in turn, so those that hold the guard's counter and the secret are tried too.
    for dead in 0..3 {
        let mut cluster = Cluster::start(&[]).await;
        let (_weir, client) = layered(&cluster);
        let call = |tenant: usize| format!("route=pay tenant=t{tenant}");
        for tenant in 0..60 {
            client.check(&call(tenant)).await;
        }
        let lost = cluster.counters(dead).len();
        cluster.0[dead].process.kill();
        within(5, "the shard is missed", async || {
            client.metric("weir_fallback_mode").await == 1.0
        })
        .await;

        let mut answers = Vec::new();
        for tenant in 0..60 {
            answers.push(client.check(&call(tenant)).await);
        }
        let (served, closed): (Vec<_>, Vec<_>) = answers.iter().partition(|answer| answer.passed());
        assert!(
            served.iter().all(|answer| answer.left("hourly") == 98)
                && closed
                    .iter()
                    .all(|answer| answer.refusal().1 == "store_failure")
        );
        // One of the lost counters may be the guard, which closes no route.
        assert!(
            (lost - 1..=lost).contains(&closed.len()) && served.len() > 30,
            "{} closed for {lost} lost counters",
            closed.len()
        );
    }
}

#[tokio::test]
async fn a_migrating_slot_is_answered_by_rule_and_then_exactly() {
    let cluster = Cluster::start(&[]).await;
    let (_weir, client) = start(&["--redis", &cluster.url()]);
    assert_eq!(
        passes(&client, 10, "route=pay tenant=t billed=true").await,
        10
    );
    let from = (0..3)
        .find(|node| !cluster.counters(*node).is_empty())
        .unwrap();
    let meanwhile = async {
        assert_eq!(
            client
                .check("route=pay tenant=t billed=true")
                .await
                .refusal(),
            (503, "store_failure", "")
        );
        assert_eq!(
            passes(&client, 5, "route=browse tenant=t billed=true").await,
            5
        );
        assert_eq!(passes(&client, 9, "route=pay user=elsewhere").await, 3);
    };
    cluster
        .migrate(&cluster.counters(from)[0], from, (from + 1) % 3, meanwhile)
        .await;
    until_counting(&client).await;
    within(5, "the slot is found and made up for", async || {
        paid(&client, "t").await.0 == Some(15)
    })
    .await;
    within(5, "every worker counts", async || {
        passes(&client, 20, "route=pay tenant=t billed=true cost=0").await == 20
    })
    .await;
    assert_eq!(
        passes(&client, 150, "route=pay tenant=t billed=true").await,
        105
    );
}
