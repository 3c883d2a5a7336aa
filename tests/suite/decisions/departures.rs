//! A caller who leaves during its check never gets the ticket, so weir returns the slots itself.
//! Each test freezes a Redis node to hold the check at one point, and hangs up there.

use std::time::Duration;

use rustix::process::Signal;
use tokio::task::JoinHandle;

use super::usage::used;
use crate::support::client::{Client, descriptor, envoy_call};
use crate::support::fleet::Cluster;
use crate::support::process::{Redis, Weir};
use crate::support::within;

/// Nothing shows when weir has sent a batch to a frozen node or has noticed a hang-up, so the tests
/// give it this long for each.
const MOMENT: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Debug)]
enum Protocol {
    Http,
    Grpc,
}

/// The caller leaves when the task is aborted.
fn start_check(client: &Client, protocol: Protocol, tenant: &str) -> JoinHandle<()> {
    let client = client.clone();
    let call = format!("tenant={tenant}");
    tokio::spawn(async move {
        match protocol {
            Protocol::Http => {
                client.check(&call).await;
            }
            Protocol::Grpc => {
                client
                    .should_rate_limit(envoy_call([descriptor(&call)]))
                    .await;
            }
        }
    })
}

async fn leave_and_thaw(check: JoinHandle<()>, frozen: &Redis) {
    assert!(!check.is_finished(), "the frozen node holds the check");
    check.abort();
    tokio::time::sleep(MOMENT).await;
    frozen.process.signal(Signal::CONT);
}

fn start_weir(redis_url: &str, guard: &str) -> Weir {
    let policy = format!(
        "
domain: api
limits:
  - {{ name: jobs, per: tenant, concurrent: 1, hold: 1h }}
  - {{ name: guard, hold: 1h, {guard} }}"
    );
    Weir::start(
        &policy,
        &["--redis", redis_url, "--redis-timeout=20s", "--workers=1"],
    )
}

/// Makes a call and finishes it, and says whether every limit had room, the observed ones too.
async fn has_room(client: &Client, call: &str) -> bool {
    let would_refuse = client.metric("weir_would_refuse_total").await;
    let checked = client.check(call).await;
    if !checked.passed() {
        return false;
    }
    if let Some(ticket) = checked.body["ticket"].as_str() {
        let finish = serde_json::json!({ "ticket": ticket });
        assert_eq!(client.post("/v1/finish", finish).await.status, 200);
    }
    client.metric("weir_would_refuse_total").await == would_refuse
}

async fn assert_the_slots_return(client: &Client, tenant: &str, protocol: Protocol) {
    within(
        5,
        &format!("the slots return over {protocol:?}"),
        async || has_room(client, &format!("tenant={tenant}")).await,
    )
    .await;
}

/// The only node that has the counter of `guard`, which a call without a tenant has just made.
async fn node_of_the_guard(cluster: &Cluster, client: &Client) -> usize {
    assert!(has_room(client, "").await);
    (0..3)
        .find(|node| !cluster.counters(*node).is_empty())
        .unwrap()
}

/// A tenant whose counters are on another node than this one.
async fn tenant_apart_from(cluster: &Cluster, client: &Client, node: usize) -> String {
    let counters_elsewhere = || {
        let others = (0..3).filter(|other| *other != node);
        others.flat_map(|other| cluster.counters(other)).count()
    };
    for number in 0..100 {
        let tenant = format!("t{number}");
        let before = counters_elsewhere();
        assert!(has_room(client, &format!("tenant={tenant}")).await);
        if counters_elsewhere() > before {
            return tenant;
        }
    }
    panic!("all tenants are on one node");
}

/// The tenant's own slot is taken on one node, and the check then waits for the guard's node.
async fn leave_while_the_guard_is_asked(guard: &str) {
    let cluster = Cluster::start(&[]).await;
    let weir = start_weir(&cluster.url(), guard);
    let client = Client::of(&weir);
    let node = node_of_the_guard(&cluster, &client).await;
    let tenant = tenant_apart_from(&cluster, &client, node).await;

    for protocol in [Protocol::Http, Protocol::Grpc] {
        cluster.0[node].process.signal(Signal::STOP);
        let check = start_check(&client, protocol, &tenant);
        within(5, "the tenant's slot is taken", async || {
            used(&client, &tenant, "jobs").await == 1
        })
        .await;
        leave_and_thaw(check, &cluster.0[node]).await;
        assert_the_slots_return(&client, &tenant, protocol).await;
    }
}

#[tokio::test]
async fn a_caller_leaves_between_two_shards() {
    leave_while_the_guard_is_asked("concurrent: 1").await;
}

#[tokio::test]
async fn a_caller_leaves_during_the_trip_for_observed_limits() {
    leave_while_the_guard_is_asked("concurrent: 1, mode: observe").await;
}

#[tokio::test]
async fn a_caller_leaves_while_a_single_redis_has_its_check() {
    let redis = Redis::start();
    let weir = start_weir(&redis.url(), "concurrent: 1");
    let client = Client::of(&weir);
    assert!(has_room(&client, "tenant=a").await);

    for protocol in [Protocol::Http, Protocol::Grpc] {
        redis.process.signal(Signal::STOP);
        let check = start_check(&client, protocol, "a");
        tokio::time::sleep(MOMENT).await;
        leave_and_thaw(check, &redis).await;
        assert_the_slots_return(&client, "a", protocol).await;
    }
}
