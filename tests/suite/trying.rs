//! Trying a policy before it is enforced: observed limits, `explain`, `test`, `init`, `describe`.

use tempfile::TempDir;
use weir::policy::Policy;

use crate::command::weir;
use crate::support::client::{Client, descriptor, envoy_call};
use crate::support::process::{Weir, write};
use crate::support::project_file;
use crate::support::rig::{Rig, StoreKind};

on_both_stores!(
    observed_limits_count_and_never_show,
    an_observed_domain_refuses_nothing
);

async fn observed_limits_count_and_never_show(store: StoreKind) {
    let policy = "limits:
  - { name: hourly, per: tenant, window: 6/h }
  - { name: tighter, per: tenant, window: 3/h, mode: observe }
  - { name: one-job, per: tenant, concurrent: 1, mode: observe }";
    let rig = Rig::start(store, policy).await;
    let first = rig.check("tenant=a").await;
    assert_eq!(first.header("ratelimit"), Some(r#""hourly";r=5;t=3600"#));
    assert!(rig.check("tenant=a").await.passed());
    assert_eq!(
        rig.metric("weir_would_refuse_total limit=one-job cause=concurrency")
            .await,
        1.0
    );
    rig.finish(&first, "").await;
    for _ in 0..2 {
        rig.finish(&rig.check("tenant=a").await, "").await;
    }
    assert_eq!(
        rig.metric("weir_would_refuse_total").await,
        1.0,
        "a would-be refusal uses up nothing"
    );
    let envoy = rig
        .next()
        .should_rate_limit(envoy_call([descriptor("tenant=a")]))
        .await;
    assert_eq!(
        (envoy.overall_code, envoy.statuses[0].limit_remaining),
        (1, 1)
    );
    assert_eq!(rig.passes(3, "tenant=a").await, 1);
    assert_eq!(
        rig.metric("weir_would_refuse_total limit=tighter").await,
        2.0
    );
    let usage = rig
        .next()
        .admin("GET tenants/a/usage", serde_json::Value::Null)
        .await
        .text;
    assert!(
        usage.contains("hourly") && !usage.contains("tighter"),
        "{usage}"
    );

    rig.set_policy(&policy.replace("6/h", "60/h").replace(", mode: observe", ""));
    assert_eq!(
        rig.check("tenant=a").await.refusal().2,
        "tighter",
        "its count carries over"
    );
}

async fn an_observed_domain_refuses_nothing(store: StoreKind) {
    let limits = "limits: [{ name: none, deny: true, when: { tenant: bad } }, { name: pace, rate: 1/s, burst: 1, max_delay: 1s }]";
    let rig = Rig::start(store, &format!("mode: observe\n{limits}")).await;
    for call in ["tenant=a", "tenant=a", "tenant=a", "tenant=bad", "cost=x"] {
        assert_eq!(
            rig.check(call).await.body,
            serde_json::json!({ "allowed": true, "limits": [] }),
            "{call}"
        );
    }
    for cause in ["shed", "blocked", "invalid"] {
        assert_eq!(
            rig.metric(&format!("weir_would_refuse_total cause={cause}"))
                .await,
            1.0,
            "{cause}"
        );
    }
    rig.set_policy("limits: [{ name: only, rate: 1/s, mode: observe }]");
    assert_eq!(
        rig.check("cost=x").await.refusal().1,
        "invalid",
        "the domain itself is enforced"
    );
}

pub fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn explain_names_what_did_not_match_free_of_charge() {
    let running = Weir::start(&project_file("config/example.yaml"), &[]);
    Client::of(&running)
        .check("tenant=acme path=/v1/reports/a")
        .await;
    let admin = format!("--admin={}", running.admin);
    for (source, remaining) in [
        (&*admin, " 49999950"),
        (&admin, " 49999950"),
        ("--config=config/example.yaml", ""),
    ] {
        let ask = |call: &[&str]| words(&weir(&[&["explain", source], call].concat()).1);
        let told = ask(&["tenant=Acme", "path=/v1/reports/a"]);
        let monthly = format!("monthly 50000000/month enforce 50{remaining} Limits that do not");
        for part in [
            "route reports cost 50 plan pro priority low",
            &monthly,
            "model-tokens not on the route reports",
        ] {
            assert!(told.contains(part), "{part}: {told}");
        }
        let told = ask(&["tennant=acme"]);
        assert!(
            told.contains("read by nothing tennant")
                && told.contains("monthly the call has no `tenant`"),
            "{told}"
        );
        assert!(ask(&["--domain=apii"]).contains("did you mean `api`?"));
        assert!(ask(&["tenant=b", "cost=999"]).contains("never passes too_large by global-rate"));
    }
}

#[test]
fn the_policies_in_config_pass_their_own_tests() {
    let (code, output) = weir(&["test", "config/tests"]);
    assert!(
        code == Some(0) && output.matches("ok: ").count() >= 10,
        "{output}"
    );
}

#[test]
fn a_wrong_expectation_fails_and_says_why() {
    let folder = TempDir::new().unwrap();
    write(
        folder.path(),
        "policy.yaml",
        "domain: api\nlimits: [{ name: hourly, per: tenant, window: 2/h }]",
    );
    let cases = [
        (
            "{ call: { tenant: a }, times: 3 }",
            "step 1: call 3: result is refused, not allowed (refused by hourly)",
        ),
        (
            "{ call: { tenant: a }, expect: { limit: hourly } }",
            "result is allowed, not refused",
        ),
        (
            "{ call: { tennant: a } }",
            "result is unmatched, not allowed",
        ),
        (
            "{ call: { tenant: a }, expect: { remaining: { hourly: 2 } } }",
            "what remains of hourly is 1, not 2",
        ),
        ("{ call: { tenant: a }, expct: refused }", "t.yaml:2:"),
        ("{ wait: 1s }", "it makes no call"),
    ];
    for (step, cause) in cases {
        let file = write(
            folder.path(),
            "t.yaml",
            &format!("policy: policy.yaml\ntests: [{{ name: t, steps: [{step}] }}]"),
        );
        let (code, output) = weir(&["test", file.to_str().unwrap()]);
        assert!(
            code == Some(1) && output.contains(cause),
            "{step}: {output}"
        );
    }
}

#[test]
fn init_writes_a_policy_and_never_replaces_one() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().to_str().unwrap();
    let policy = folder.path().join("policy.yaml");
    assert_eq!(weir(&["init", path]).0, Some(0));
    assert!(
        Policy::load(folder.path(), Default::default()).is_ok()
            && folder.path().join("weir.schema.json").exists()
    );
    std::fs::write(&policy, "mine").unwrap();
    assert_eq!(
        (
            weir(&["init", path]).0,
            std::fs::read_to_string(&policy).unwrap()
        ),
        (Some(1), "mine".into())
    );
}

#[test]
fn describe_lists_only_public_limits() {
    let markdown = weir(&["describe", "config/example.yaml"]).1;
    for line in [
        "| global-rate | cost | tenant | all | 100/s, burst 200 | 1000/s, burst 2000 |",
        r"| remote\_address |",
        "| reports | 50 |",
    ] {
        assert!(markdown.contains(line), "{markdown}");
    }
    assert!(!markdown.contains("guard") && !markdown.contains("acme"));
}
