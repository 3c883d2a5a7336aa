//! Headers and bodies.

use serde_json::json;
use weir::time::{MILLISECOND, SECOND};

use crate::support::client::Answer;
use crate::support::rig::{Rig, StoreKind};

on_both_stores!(
    a_refusal_says_who_and_for_how_long,
    waiting_the_retry_after_is_enough
);

async fn a_refusal_says_who_and_for_how_long(store: StoreKind) {
    let policy = "
        limits:
          - { name: Steady, per: tenant, window: 30/min }
          - { name: Hourly, per: tenant, window: 30/h, style: fixed }";
    let rig = Rig::start(store, policy).await;
    rig.at("10:05:00");
    rig.passes(30, "tenant=earlier").await;
    rig.at("10:20:30");
    rig.passes(30, "tenant=now").await;

    let refused = rig.check("tenant=earlier").await;
    assert_eq!(
        refused.header("content-type"),
        Some("application/problem+json")
    );
    assert_eq!(
        refused.header("ratelimit"),
        Some(r#""Steady";r=30;t=0, "Hourly";r=0;t=2370"#)
    );
    assert_eq!(refused.retry_after(), Some(2370));
    let expected = json!({
        "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
        "title": "Too many requests",
        "status": 429,
        "detail": "The limit Hourly is used up.",
        "violated-policies": ["Hourly"],
        "reason": "rate",
        "limit": "Hourly",
        "retry_after": 2370,
        "allowed": false,
        "limits": [
            { "name": "Steady", "limit": 30, "remaining": 30, "reset": 0 },
            { "name": "Hourly", "limit": 30, "remaining": 0, "reset": 2370 },
        ],
    });
    assert_eq!(refused.body, expected);

    let both = rig.check("tenant=now").await;
    assert_eq!(
        (both.retry_after(), &both.body["violated-policies"]),
        (Some(2370), &json!(["Hourly", "Steady"]))
    );
    rig.at("10:59:59.8");
    assert_eq!(rig.check("tenant=now").await.retry_after(), Some(1));
}

/// And a second less is not, unless the wait was under a second.
async fn waiting_the_retry_after_is_enough(store: StoreKind) {
    let sizes = [
        "rate: N/Ps",
        "rate: N/Ps, burst: 40",
        "window: N/Ps",
        "window: N/Ps, style: fixed",
        "window: N/Ps, style: weighted",
    ];
    let rig = Rig::start(store, "limits: []").await;
    let mut random = fastrand::Rng::with_seed(17);
    let mut refusals = 0;
    for round in 0..40 {
        let limits = (0..random.usize(1..4)).map(|index| {
            let size =
                sizes[random.usize(..sizes.len())].replace('N', &random.u32(10..40).to_string());
            format!(
                "{{ name: l{index}, per: user, {} }}",
                size.replace('P', &random.u32(2..300).to_string())
            )
        });
        let policy = format!("limits: [{}]", limits.collect::<Vec<_>>().join(", "));
        rig.set_policy(&policy);
        for _ in 0..25 {
            let call = format!("user={round} cost={}", random.u32(0..=10));
            rig.advance(random.u64(..900 * MILLISECOND));
            let Some(wait) = rig.check(&call).await.retry_after() else {
                continue;
            };
            refusals += 1;
            rig.advance((wait - 1) * SECOND);
            assert!(
                !rig.check(&call).await.passed(),
                "{policy}: {wait} s was longer than needed"
            );
            rig.advance(SECOND);
            assert!(
                rig.check(&call).await.passed(),
                "{policy}: {wait} s was not enough"
            );
        }
    }
    assert!(refusals > 200, "only {refusals} refusals were tried");
}

const LAYERS: &str = "
limits:
  - { name: guard, rate: 5000/s }
  - { name: api, per: tenant, rate: 10/min, burst: 2, reason: global-rate }
  - { name: jobs, per: tenant, concurrent: 4 }
  - { name: blink, per: tenant, window: 50/500ms }";

#[tokio::test]
async fn default_headers_follow_draft_11_and_hide_capacity() {
    let passed = Rig::in_memory(LAYERS).await.check("tenant=a").await;
    let policy =
        r#""api";q=10;w=60;weir-burst=2, "jobs";q=4;qu="concurrent-requests", "blink";q=50"#;
    assert_eq!(passed.header("ratelimit-policy"), Some(policy));
    assert_eq!(
        passed.header("ratelimit"),
        Some(r#""api";r=1;t=6, "jobs";r=3;t=60, "blink";r=49;t=1"#)
    );
    assert_eq!(
        (passed.retry_after(), passed.header("x-ratelimit-limit")),
        (None, None)
    );
    assert!(!passed.text.contains("guard"));
}

#[tokio::test]
async fn other_header_styles_are_a_setting() {
    type Header = (&'static str, Option<&'static str>);
    let cases: [(&str, &[Header]); 7] = [
        (
            "ietf_draft: 12",
            &[(
                "ratelimit",
                Some(r#""api";a=0;w=6, "jobs";a=2;w=60, "blink";a=48;w=1"#),
            )],
        ),
        (
            "ietf_draft: none",
            &[
                ("ratelimit", None),
                ("ratelimit-policy", None),
                ("retry-after", Some("6")),
            ],
        ),
        (
            "ietf_draft: 3",
            &[
                ("ratelimit", None),
                ("ratelimit-remaining", Some("0")),
                ("ratelimit-reset", Some("6")),
            ],
        ),
        (
            "headers: github",
            &[
                ("x-ratelimit-limit", Some("2")),
                ("x-ratelimit-remaining", Some("0")),
                ("x-ratelimit-used", Some("2")),
                ("x-ratelimit-reset", Some("1831118406")),
                ("x-ratelimit-resource", Some("api")),
            ],
        ),
        (
            "headers: [envoy]",
            &[
                ("x-ratelimit-limit", Some(r#"10, 10;w=60;name="api""#)),
                ("x-ratelimit-reset", Some("6")),
            ],
        ),
        (
            "headers: [stripe]",
            &[("stripe-rate-limited-reason", Some("global-rate"))],
        ),
        (
            "reason_header: Acme-Reason",
            &[("acme-reason", Some("global-rate"))],
        ),
    ];
    for (setting, headers) in cases {
        let rig = Rig::in_memory(&format!("{setting}{LAYERS}")).await;
        rig.passes(2, "tenant=a").await;
        let refused = rig.check("tenant=a").await;
        headers.iter().for_each(|(name, value)| {
            assert_eq!(refused.header(name), *value, "{setting}: {name}")
        });
    }
}

#[tokio::test]
async fn a_cost_that_can_never_fit_says_so() {
    let rig = Rig::in_memory(LAYERS).await;
    let refused = rig.check("tenant=a cost=3").await;
    assert_eq!(
        (refused.refusal(), refused.retry_after()),
        ((429, "too_large", "api"), None)
    );
    let detail = "The limit api can never fit this call, so waiting will not help. It counts 3, and one call may count at most 2.";
    assert_eq!(refused.body["detail"], detail);
    assert_eq!(rig.passes(1, "tenant=a cost=2").await, 1);
}

#[tokio::test]
async fn capacity_is_shed_without_figures() {
    let rig = Rig::in_memory(
        "limits: [{ name: guard, window: 7/min }, { name: own, per: tenant, window: 100/min }]",
    )
    .await;
    assert_eq!(rig.passes(10, "tenant=a").await, 7);
    let shed = rig.check("tenant=a").await;
    assert_eq!(
        (shed.refusal(), shed.retry_after(), shed.left("own")),
        ((503, "shed", "guard"), Some(60), 93)
    );
    assert!(
        !shed.text.contains('7') && !format!("{:?}", shed.headers).contains("guard"),
        "{shed:?}"
    );
}

#[tokio::test]
async fn each_cause_has_its_own_series() {
    let policy = "
        routes: [{ name: search }]
        limits:
          - { name: r, per: r, rate: 1/h }
          - { name: c, per: c, concurrent: 1 }
          - { name: q, per: q, quota: 1/day }
          - { name: s, per: s, rate: 1/h, capacity: true }
          - { name: b, when: { b: a }, deny: true }";
    let rig = Rig::in_memory(policy).await;
    for (limit, cause) in [
        ("r", "rate"),
        ("c", "concurrency"),
        ("q", "quota"),
        ("s", "shed"),
        ("b", "blocked"),
    ] {
        let passed = rig.passes(3, &format!("route=search {limit}=a")).await;
        let query = format!(
            "weir_decisions_total domain=api route=search result=refused cause={cause} limit={limit}"
        );
        assert_eq!(rig.metric(&query).await, 3.0 - passed as f64, "{cause}");
    }
    assert_eq!(rig.metric("weir_decisions_total result=allowed").await, 4.0);
    assert_eq!(
        rig.metric("weir_decision_duration_seconds_count").await,
        15.0
    );
    assert_eq!(rig.metric("weir_store_duration_seconds_count").await, 12.0);
}

#[tokio::test]
async fn an_unreadable_value_does_not_cost_a_call_its_finish() {
    let policy = "limits:
  - { name: jobs, per: user, concurrent: 1 }
  - { name: errors, per: user, window: 9/h, outcome: { error: { present: true } } }";
    let rig = Rig::in_memory(policy).await;
    let client = rig.next();
    let reports: [&[u8]; 4] = [
        br#"{"status":200,"usage":{"tokens":[1]}}"#,
        br#"{"status":200,"error":null}"#,
        b"{\"status\":200,\"note\":\"\xff\"}",
        b"null",
    ];
    for report in reports {
        let checked = client.check("user=a").await;
        assert_eq!(checked.left("errors"), 8, "no earlier call was an error");
        let opening = format!(r#"{{"ticket":"{}","attributes":"#, checked.ticket());
        let finish = client.http.post(format!("{}/v1/finish", client.http_url));
        let finished = Answer::to(finish.body([opening.as_bytes(), report, b"}"].concat())).await;
        assert_eq!(finished.status, 200, "{finished:?}");
    }
    assert!(client.check("user=a").await.passed(), "the slot is free");
}

#[tokio::test]
async fn json_is_read_as_programs_write_it() {
    let rig = Rig::in_memory("limits: [{ name: api, per: user, window: 100/h }]").await;
    let check = async |attributes: &str| {
        rig.next()
            .post(
                "/v1/check",
                format!(r#"{{"domain":"api","attributes":{attributes}}}"#),
            )
            .await
    };
    assert_eq!(
        check(r#"{"user":12345678901234567890123,"cost":5.0}"#)
            .await
            .left("api"),
        95
    );
    assert_eq!(
        check(r#"{"user":"\u00312345678901234567890123","cost":"5","plan":null}"#)
            .await
            .left("api"),
        90
    );
    assert_eq!(check(r#"{"user":"\udcff"}"#).await.left("api"), 99);

    for refused in [
        r#"{"user":"a","user":"b"}"#,
        r#"{"user":"a","cost":"1,5"}"#,
        r#"{"user":"a","cost":-1}"#,
    ] {
        assert_eq!(
            check(refused).await.refusal(),
            (429, "invalid", ""),
            "{refused}"
        );
    }
    assert_eq!(
        check(&json!({ "user": "a".repeat(2 << 20) }).to_string())
            .await
            .refusal(),
        (429, "invalid", "")
    );
    assert_eq!(check(r#"{"user":{"id":1}}"#).await.status, 400);
    let misspelt = rig
        .next()
        .post("/v1/check", r#"{"domain":"api","atributes":{}}"#)
        .await;
    assert!(
        misspelt.status == 400 && misspelt.text.contains("atributes"),
        "{misspelt:?}"
    );
}
