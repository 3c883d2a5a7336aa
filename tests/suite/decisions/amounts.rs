//! Amounts as programs really write them, and amounts that only the finish knows.

use super::usage::used;
use crate::support::client::{Client, descriptor, envoy_call};
use crate::support::envoy::Gateway;
use crate::support::project_file;
use crate::support::rig::{Rig, StoreKind};

on_both_stores!(
    fractions_and_exponents_round_up,
    a_malformed_amount_keeps_only_its_own_estimate,
    a_gateways_finish_settles_each_amount_by_itself,
    a_finish_without_an_estimate_is_charged_in_full,
    a_limit_that_is_not_settled_skips_calls_without_its_amount,
);

const POLICY: &str = "
limits:
  - { name: tokens, per: tenant, window: 100000/h, counts: tokens, reserve: 4000 }
  - { name: output, per: tenant, window: 100000/h, counts: output_tokens, reserve: 1000 }
  - { name: jobs, per: tenant, concurrent: 1, hold: 1h }";

/// The tenant's counts of `tokens`, `output` and `jobs`.
async fn counts(rig: &Rig, tenant: &str) -> [u64; 3] {
    [
        used(rig.next(), tenant, "tokens").await,
        used(rig.next(), tenant, "output").await,
        used(rig.next(), tenant, "jobs").await,
    ]
}

async fn fractions_and_exponents_round_up(store: StoreKind) {
    let rig = Rig::start(store, POLICY).await;
    let cases = [
        ("7000.5", 7_001),
        ("2.5e3", 2_500),
        ("2.5E+3", 2_500),
        ("1e3", 1_000),
        ("12.000", 12),
        ("0.001", 1),
        ("1e-9", 1),
        ("1234e-2", 13),
        ("0.0", 0),
        ("1.1e1", 11),
    ];
    for (number, (written, amount)) in cases.into_iter().enumerate() {
        // JSON can carry the amount as a number or as a string.
        for (form, json) in [
            ("number", written.to_owned()),
            ("string", format!("\"{written}\"")),
        ] {
            let tenant = format!("{form}-{number}");
            let attributes = format!(r#"{{ "tenant": "{tenant}", "tokens": {json} }}"#);
            let check = format!(r#"{{ "domain": "api", "attributes": {attributes} }}"#);
            let checked = rig.next().post("/v1/check", check).await;
            assert_eq!(checked.status, 200, "{json}: {checked:?}");

            let ticket = checked.ticket();
            let finish = format!(
                r#"{{ "ticket": "{ticket}", "attributes": {{ "output_tokens": {json} }} }}"#
            );
            let finished = rig.next().post("/v1/finish", finish).await;
            assert_eq!(finished.status, 200, "{json}: {finished:?}");
            assert_eq!(counts(&rig, &tenant).await, [amount, amount, 0], "{json}");
        }
    }

    assert_eq!(
        rig.amend("charge", "tenant=a tokens=99.2").await.status,
        200
    );
    assert_eq!(used(rig.next(), "a", "tokens").await, 100);
}

const MALFORMED: [&str; 7] = ["lots", "-5", "NaN", "inf", "1e", "1.2.3", "0x10"];

async fn a_malformed_amount_keeps_only_its_own_estimate(store: StoreKind) {
    let rig = Rig::start(store, POLICY).await;
    for (number, malformed) in MALFORMED.into_iter().enumerate() {
        let tenant = format!("t{number}");
        let refused = rig
            .check(&format!("tenant={tenant} tokens={malformed}"))
            .await;
        assert_eq!(refused.refusal(), (429, "invalid", ""), "{malformed}");

        let checked = rig.check(&format!("tenant={tenant}")).await;
        let report = format!("tokens=37000 output_tokens={malformed}");
        assert_eq!(rig.finish(&checked, &report).await.status, 200, "{report}");
        assert_eq!(counts(&rig, &tenant).await, [37_000, 1_000, 0], "{report}");
    }
}

async fn a_gateways_finish_settles_each_amount_by_itself(store: StoreKind) {
    let rig = Rig::start(store, POLICY).await;
    for (tenant, report, expected) in [
        ("a", "tokens=37000 output_tokens=7000.5", [37_000, 7_001, 0]),
        ("b", "tokens=37000 output_tokens=lots", [37_000, 1_000, 0]),
        ("c", "tokens=-1 output_tokens=2.5e3", [4_000, 2_500, 0]),
    ] {
        let checked = rig.check(&format!("tenant={tenant}")).await;
        let finish = descriptor(&format!("weir.ticket={} {report}", checked.ticket()));
        rig.next().should_rate_limit(envoy_call([finish])).await;
        assert_eq!(counts(&rig, tenant).await, expected, "{report}");
    }
}

#[tokio::test]
async fn a_fraction_is_settled_through_envoy() {
    let policy = project_file("config/example.yaml");
    let gateway = Gateway::start("deploy/envoy/envoy.yaml", &policy).await;
    let client = Client::of(&gateway.replicas[0]);
    let cases = [("7000.5", 7_001), ("2.5e3", 2_500), ("lots", 4_000)];
    for (number, (written, amount)) in cases.into_iter().enumerate() {
        let tenant = format!("t{number}");
        let request = format!("POST /v1/chat?tokens={written}");
        assert_eq!(gateway.send(&request, Some(&tenant)).await.status, 200);
        gateway.until_finished(number + 1).await;
        assert_eq!(used(&client, &tenant, "model-tokens").await, amount);
        assert_eq!(used(&client, &tenant, "global-concurrency").await, 0);
    }
}

async fn a_finish_without_an_estimate_is_charged_in_full(store: StoreKind) {
    for size in [
        "window: 1000/h",
        "rate: 1000/h",
        "quota: 1000/month",
        "window: 1000/h, outcome: { status: 2xx }",
    ] {
        let policy = format!(
            "
            routes: [{{ name: chat }}]
            limits: [{{ name: tokens, per: tenant, counts: tokens, {size} }}]"
        );
        let rig = Rig::start(store, &policy).await;
        for (call, total) in [("tenant=a route=chat", 600), ("tenant=a", 1_200)] {
            let checked = rig.check(call).await;
            let finished = rig.finish(&checked, "tokens=600 status=200").await;
            assert_eq!(finished.status, 200, "{size}");
            assert_eq!(used(rig.next(), "a", "tokens").await, total, "{size}");
        }
        assert_eq!(rig.check("tenant=a").await.status, 429, "{size}");
    }
}

async fn a_limit_that_is_not_settled_skips_calls_without_its_amount(store: StoreKind) {
    let policy =
        "limits: [{ name: bytes, per: tenant, counts: bytes, window: 1000/h, settle: false }]";
    let rig = Rig::start(store, policy).await;
    assert_eq!(rig.passes(2, "tenant=a bytes=1000").await, 1);
    assert_eq!(rig.passes(2, "tenant=a").await, 2);
}
