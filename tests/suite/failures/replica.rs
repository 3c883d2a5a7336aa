//! The replica that these tests start, and the questions that they ask it.

use futures_util::{StreamExt, stream};
use serde_json::Value;

use crate::support::client::Client;
use crate::support::process::Weir;
use crate::support::within;

pub const POLICY: &str = "
domain: api
routes: [{ name: browse }, { name: pay, on_failure: deny }]
limits:
  - { name: hourly, per: tenant, window: 200/h }
  - { name: three, per: user, window: 3/h }
  - { name: ten, per: member, window: 10/h }
  - { name: jobs, per: worker, concurrent: 1, hold: 1h }
  - { name: paid, per: tenant, when: { billed: true }, quota: 100/year, overage: 20 }";

/// Long enough that a busy test machine does not look like an outage.
pub const TIMEOUT: &str = "--redis-timeout=250ms";

pub fn start(flags: &[impl AsRef<str>]) -> (Weir, Client) {
    let weir = Weir::start(
        POLICY,
        &flags
            .iter()
            .map(AsRef::as_ref)
            .chain([TIMEOUT])
            .collect::<Vec<_>>(),
    );
    let client = Client::of(&weir);
    (weir, client)
}

pub async fn until_counting(client: &Client) {
    let counts = async || {
        client.metric("weir_fallback_mode").await == 0.0
            && client.check("route=pay tenant=probe cost=0").await.passed()
    };
    within(5, "counting resumes", counts).await;
}

pub async fn passes(client: &Client, calls: usize, call: &str) -> usize {
    let answers = stream::iter(0..calls)
        .map(|_| client.check(call))
        .buffer_unordered(20);
    answers
        .filter(|answer| std::future::ready(answer.passed()))
        .count()
        .await
}

/// The tenant's `paid` quota: what is used, and the overage.
pub async fn paid(client: &Client, tenant: &str) -> (Option<u64>, Option<u64>) {
    let usage = client
        .admin(&format!("GET tenants/{tenant}/usage"), Value::Null)
        .await;
    let current = &usage.body["limits"][1]["current"];
    (current["used"].as_u64(), current["overage"].as_u64())
}
