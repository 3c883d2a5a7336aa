//! Tickets carry the store's own time, so a finish finds what its check took. A clock that the test
//! imposes would hide a mistake here, because the replica and Redis would then agree on the time.

use serde_json::json;
use weir::server::Server;
use weir::store::TimeSource;
use weir::time::Clock;

use crate::support::client::{Client, attributes};
use crate::support::process::Redis;
use crate::support::rig::{patient, redis_backend, replica, settings};

async fn start(redis: &Redis, limits: &str) -> (Server, Client) {
    let own_clock = Clock::system();
    let backend = redis_backend(patient(redis), TimeSource::Redis { own_clock });
    replica(&format!("limits: [{limits}]"), settings(backend)).await
}

/// Runs 300 calls, each finished before the next, and counts those that would have been refused.
async fn would_refuse(limits: &str, report: &str) -> f64 {
    let redis = Redis::start();
    let (_server, client) = start(&redis, limits).await;
    for _ in 0..300 {
        let checked = client.check("tenant=a").await;
        assert!(checked.passed());
        // A call that the only limit would refuse has no ticket.
        if let Some(ticket) = checked.body["ticket"].as_str() {
            let finish = json!({ "ticket": ticket, "attributes": attributes(report) });
            assert_eq!(client.post("/v1/finish", finish).await.status, 200);
        }
    }
    client.metric("weir_would_refuse_total").await
}

#[tokio::test]
async fn observed_slots_are_freed() {
    for limits in [
        "{ name: jobs, concurrent: 5, mode: observe }",
        "{ name: jobs, per: tenant, concurrent: 1, hold: 1h, mode: observe }",
        "{ name: jobs, concurrent: 5, fair: tenant, mode: observe }",
        "{ name: jobs, concurrent: 1, mode: observe }, { name: users, per: user, rate: 1/s }",
        "{ name: jobs, concurrent: 1, mode: observe }, { name: own, per: tenant, concurrent: 1 }",
    ] {
        assert_eq!(would_refuse(limits, "").await, 0.0, "{limits}");
    }
}

#[tokio::test]
async fn observed_estimates_are_returned() {
    for limits in [
        "{ name: tokens, per: tenant, window: 5000/h, counts: tokens, reserve: 4000, mode: observe }",
        "{ name: logins, per: tenant, window: 1/h, outcome: { status: 401 }, mode: observe }",
    ] {
        let refusals = would_refuse(limits, "tokens=1 status=200").await;
        assert_eq!(refusals, 0.0, "{limits}");
    }
}
