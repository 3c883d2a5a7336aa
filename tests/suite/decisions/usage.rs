//! Reads a tenant's counts through the admin API, which charges nothing.

use serde_json::Value;

use crate::support::client::Client;

/// The entry of one limit in the tenant's usage report.
pub async fn usage(client: &Client, tenant: &str, limit: &str) -> Value {
    let report = client
        .admin(&format!("GET tenants/{tenant}/usage"), Value::Null)
        .await;
    let mut entries = report.body["limits"].as_array().into_iter().flatten();
    match entries.find(|entry| entry["name"] == limit) {
        Some(entry) => entry.clone(),
        None => panic!("no limit {limit} in {report:?}"),
    }
}

/// What the tenant has used of the limit in the current period, debt included.
pub async fn used(client: &Client, tenant: &str, limit: &str) -> u64 {
    let entry = usage(client, tenant, limit).await;
    entry["current"]["used"].as_u64().unwrap()
}
