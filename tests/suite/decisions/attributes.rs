//! Attributes as gateways send them: an address that is a list, and keys that come twice.

use serde_json::json;
use weir::proto::envoy::service::ratelimit::v3::rate_limit_response::Code;

use super::usage::used;
use crate::support::client::{descriptor, envoy_call};
use crate::support::rig::Rig;

const PER_ADDRESS: &str = "limits: [{ name: hourly, per: remote_address, window: 1/h }]";

async fn status_for(rig: &Rig, address: &str) -> u16 {
    let call = json!({ "domain": "api", "attributes": { "remote_address": address } });
    rig.next().post("/v1/check", call).await.status
}

#[tokio::test]
async fn a_list_of_addresses_counts_as_its_last() {
    let rig = Rig::in_memory(PER_ADDRESS).await;
    assert_eq!(status_for(&rig, "192.0.2.1").await, 200);
    for list in [
        "198.51.100.1, 192.0.2.1",
        "198.51.100.2,192.0.2.1",
        "anything, 2001:db8::1, 192.0.2.1:443",
        ", ::ffff:192.0.2.1",
    ] {
        assert_eq!(status_for(&rig, list).await, 429, "{list}");
    }
    assert_eq!(status_for(&rig, "192.0.2.1, 192.0.2.2").await, 200);
}

#[tokio::test]
async fn a_list_of_addresses_is_read_past_trusted_proxies() {
    let rig = Rig::in_memory(&format!("trusted_proxies: [10.0.0.0/8]\n{PER_ADDRESS}")).await;
    assert_eq!(status_for(&rig, "192.0.2.1").await, 200);
    for list in [
        "192.0.2.1, 10.0.0.1",
        "198.51.100.1, 192.0.2.1, 10.0.0.2, 10.0.0.1",
        "10.0.0.3, 192.0.2.1",
    ] {
        assert_eq!(status_for(&rig, list).await, 429, "{list}");
    }
    assert_eq!(status_for(&rig, "192.0.2.2, 10.0.0.1").await, 200);

    let forwarded = "remote_address=10.0.0.2,10.0.0.1 forwarded_for=192.0.2.1";
    assert_eq!(rig.check(forwarded).await.status, 429);
}

#[tokio::test]
async fn conditions_see_the_client_in_a_list_of_addresses() {
    let policy = "
        trusted_proxies: [10.0.0.0/8]
        limits: [{ name: banned, deny: true, when: { remote_address: { cidr: 192.0.2.0/24 } } }]";
    let rig = Rig::in_memory(policy).await;
    assert_eq!(status_for(&rig, "198.51.100.1, 192.0.2.1").await, 429);
    assert_eq!(status_for(&rig, "192.0.2.1, 10.0.0.1").await, 429);
    assert_eq!(status_for(&rig, "192.0.2.1, 198.51.100.1").await, 200);
}

async fn code_for(rig: &Rig, descriptors: &[&str]) -> Code {
    let descriptors: Vec<_> = descriptors.iter().copied().map(descriptor).collect();
    let answer = rig.next().should_rate_limit(envoy_call(descriptors)).await;
    answer.overall_code()
}

#[tokio::test]
async fn two_values_of_a_key_that_no_limit_reads_are_ignored() {
    for repeated in [
        ["generic_key=one", "generic_key=two"],
        ["header_match=a header_match=b", "header_match=c"],
        ["source_cluster=a", "source_cluster=b"],
    ] {
        let rig = Rig::in_memory(PER_ADDRESS).await;
        let call = [repeated[0], repeated[1], "remote_address=192.0.2.1"];
        assert_eq!(code_for(&rig, &call).await, Code::Ok, "{repeated:?}");
        assert_eq!(status_for(&rig, "192.0.2.1").await, 429, "{repeated:?}");
    }
}

#[tokio::test]
async fn two_values_of_a_key_that_a_limit_reads_are_refused() {
    let policy = "limits: [{ name: hourly, window: 9/h, when: { generic_key: one } }]";
    let rig = Rig::in_memory(policy).await;
    let call = ["generic_key=one", "generic_key=two"];
    assert_eq!(code_for(&rig, &call).await, Code::OverLimit);
    assert_eq!(rig.metric("weir_decisions_total cause=invalid").await, 1.0);
}

#[tokio::test]
async fn two_values_of_an_unread_key_do_not_spoil_a_finish() {
    let policy = "limits: [{ name: tokens, per: tenant, window: 900/h, counts: n, reserve: 100 }]";
    let rig = Rig::in_memory(policy).await;
    let checked = rig.check("tenant=a").await;
    let finish = format!("weir.ticket={} n=700", checked.ticket());
    code_for(&rig, &[&finish, "generic_key=one", "generic_key=two"]).await;
    assert_eq!(used(rig.next(), "a", "tokens").await, 700);
}
