//! The policies in config/, and their numbers.

use serde_json::json;
use weir::policy::KeyDigest;
use weir::time::{DAY, HOUR, MINUTE, Micros, SECOND};

use crate::support::client::Answer;
use crate::support::project_file;
use crate::support::rig::Rig;

async fn scheme(file: &str) -> Rig {
    let text = project_file(&format!("config/{file}.yaml"));
    let domain = text
        .lines()
        .find(|line| line.starts_with("domain: "))
        .unwrap();
    Rig::in_memory(&text.replace(domain, "domain: api")).await
}

/// Calls, `gap` apart and each finished with `report`, until one is refused. `#` is the call's number.
async fn until_refused(
    rig: &Rig,
    call: &str,
    gap: Micros,
    report: Option<&str>,
) -> (usize, Answer) {
    for passed in 0..12_000 {
        let answer = rig.check(&call.replace('#', &passed.to_string())).await;
        if !answer.passed() {
            return (passed, answer);
        }
        if let Some(report) = report.filter(|_| answer.body.get("ticket").is_some()) {
            assert_eq!(rig.finish(&answer, report).await.status, 200);
        }
        rig.advance(gap);
    }
    panic!("{call} is never refused");
}

/// A call, the gap between calls, their finish, how many pass, and the limit that then refuses.
type Case<'a> = (&'a str, Micros, Option<&'a str>, usize, &'a str);

async fn assert_cases(rig: &Rig, cases: &[Case<'_>]) -> Vec<Answer> {
    let mut refusals = Vec::new();
    for (place, (call, gap, report, expected, limit)) in cases.iter().enumerate() {
        // Each on a Monday of its own, early in a month.
        rig.at("2028-03-13T00:00:00");
        rig.advance(place as u64 * 52 * 7 * DAY);
        let (passed, refusal) = until_refused(rig, call, *gap, *report).await;
        assert_eq!((passed, refusal.refusal().2), (*expected, *limit), "{call}");
        refusals.push(refusal);
    }
    refusals
}

const OK: Option<&str> = Some("status=200");

#[tokio::test]
async fn stripe() {
    let rig = scheme("schemes/stripe").await;
    let cases = [
        (
            "tenant=a mode=live method=POST path=/v1/resource#",
            0,
            OK,
            100,
            "live",
        ),
        (
            "tenant=a mode=sandbox method=POST path=/v1/resource#",
            0,
            OK,
            25,
            "sandbox",
        ),
        (
            "tenant=b mode=live method=GET path=/v1/payment_intents/#",
            0,
            OK,
            25,
            "endpoint-rate",
        ),
        (
            "tenant=c mode=live method=POST path=/v1/resource#",
            0,
            None,
            50,
            "global-concurrency",
        ),
        (
            "tenant=d mode=live method=POST path=/v1/invoices",
            0,
            None,
            20,
            "endpoint-concurrency",
        ),
        (
            "tenant=e mode=live method=POST path=/v1/payment_intents/pi_1",
            SECOND,
            OK,
            1000,
            "object-updates",
        ),
        (
            "tenant=f mode=live method=POST path=/v1/invoices subscription=s",
            SECOND,
            OK,
            10,
            "invoices",
        ),
        (
            "tenant=g mode=live method=GET path=/v1/payment_intents cost=20",
            SECOND,
            OK,
            500,
            "reads",
        ),
    ];
    let refusals = assert_cases(&rig, &cases).await;
    let reasons: Vec<_> = refusals
        .iter()
        .map(|refusal| refusal.header("stripe-rate-limited-reason").unwrap())
        .collect();
    assert_eq!(
        reasons[1..6],
        [
            "global-rate",
            "endpoint-rate",
            "global-concurrency",
            "endpoint-concurrency",
            "resource-specific"
        ]
    );

    for status in [200; 22].into_iter().chain([402; 3]) {
        rig.advance(SECOND);
        rig.finish(
            &rig.check("tenant=g mode=live method=POST path=/v1/payment_intents")
                .await,
            &format!("status={status}"),
        )
        .await;
    }
    assert_eq!(
        rig.check("tenant=g mode=live method=GET path=/v1/payment_intents")
            .await
            .left("reads"),
        22 * 500 - 10_001
    );
}

#[tokio::test]
async fn stripe_limits_every_endpoint_with_or_without_a_mode() {
    let rig = scheme("schemes/stripe").await;
    let customer = "tenant=a method=GET path=/v1/customers/#";
    let live_customer = &format!("{customer} mode=live");
    let sandbox_customer = &format!("{customer} mode=sandbox");
    let many_endpoints = "tenant=a method=GET path=/v1/resource#";
    let sandbox_endpoints = &format!("{many_endpoints} mode=sandbox");
    let slowly = SECOND / 10;
    let cases = [
        (customer, 0, OK, 25, "endpoint-rate"),
        (live_customer, 0, OK, 25, "endpoint-rate"),
        (customer, 0, None, 20, "endpoint-concurrency"),
        (live_customer, 0, None, 20, "endpoint-concurrency"),
        (
            sandbox_customer,
            0,
            None,
            20,
            "sandbox-endpoint-concurrency",
        ),
        (many_endpoints, 0, None, 50, "global-concurrency"),
        (sandbox_endpoints, slowly, None, 50, "sandbox-concurrency"),
        ("tenant=a path=/v1/customers", 0, OK, 25, "endpoint-rate"),
        ("tenant=a path=/short#", 0, OK, 25, "other-rate"),
        ("tenant=a", 0, None, 20, "other-concurrency"),
    ];
    assert_cases(&rig, &cases).await;

    // A call without a mode is live, and has no count of its own.
    assert_eq!(until_refused(&rig, live_customer, 0, OK).await.0, 25);
    assert_eq!(until_refused(&rig, customer, 0, OK).await.0, 0);
    assert_eq!(until_refused(&rig, sandbox_customer, 0, OK).await.0, 25);
}

#[tokio::test]
async fn github_limits_every_endpoint_and_describes_the_primary_limit() {
    let rig = scheme("schemes/github").await;
    let passed = rig.check("user=z method=GET path=/user").await;
    assert_eq!(passed.header("x-ratelimit-limit"), Some("5000"));
    assert_eq!(passed.header("x-ratelimit-remaining"), Some("4999"));
    let query = rig.check("user=z method=POST path=/graphql").await;
    assert_eq!(query.header("x-ratelimit-resource"), Some("graphql"));
    let policies = query.header("ratelimit-policy").unwrap();
    assert!(policies.contains(r#""graphql";q=5000;w=3600;qu="points""#));

    let points = "endpoint-points";
    let cases = [
        ("user=a method=GET path=/orgs/#", 0, OK, 900, points),
        ("user=a method=DELETE path=/gists/#", 0, OK, 180, points),
        (
            "user=a method=PUT path=/repos/o/r/pulls/#",
            0,
            OK,
            180,
            points,
        ),
        ("user=a", 0, OK, 900, "other-points"),
        ("user=a method=GET path=/orgs/#", 0, None, 100, "in-flight"),
    ];
    let refusals = assert_cases(&rig, &cases).await;
    for (refusal, (_, _, _, passed, _)) in refusals.iter().zip(cases) {
        let remaining = (5000 - passed).to_string();
        assert_eq!(refusal.header("x-ratelimit-resource"), Some("core"));
        assert_eq!(refusal.header("x-ratelimit-remaining"), Some(&*remaining));
    }
}

#[tokio::test]
async fn an_unlisted_route_or_a_missing_attribute_dodges_no_other_scheme() {
    let rig = scheme("schemes/shopify").await;
    let cases = [
        ("app=a store=1 path=/admin/orders.json", 0, OK, 40, "rest"),
        ("app=a store=1 path=/unlisted", 0, OK, 40, "rest"),
    ];
    assert_cases(&rig, &cases).await;

    let rig = scheme("schemes/model-api").await;
    let long_prompt = "tenant=a path=/v1/messages input_tokens=15000";
    let cases = [
        ("tenant=a path=/v1/models", 0, OK, 50, "default-requests"),
        ("tenant=a path=/v1/messages", 0, None, 8, "default-output"),
        (long_prompt, 0, None, 2, "default-input"),
    ];
    assert_cases(&rig, &cases).await;

    let rig = scheme("schemes/aws-usage-plans").await;
    let keys = (0..6).map(|number| {
        let digest = KeyDigest::of(format!("k{number}").as_bytes());
        json!({ "digest": digest, "tenant": format!("t{number}"), "plan": "gold" })
    });
    rig.set("POST keys", keys.collect()).await;
    assert_cases(&rig, &[("api_key=k# cost=1000", 0, OK, 5, "no-account")]).await;
}

#[tokio::test]
async fn github() {
    let rig = scheme("schemes/github").await;
    let cases = [
        (
            "user=a method=GET path=/user",
            SECOND / 10,
            OK,
            5000,
            "core",
        ),
        (
            "remote_address=203.0.113.7 method=GET path=/user",
            0,
            OK,
            60,
            "anonymous",
        ),
        (
            "user=b method=GET path=/repos/o/r#",
            0,
            OK,
            900,
            "endpoint-points",
        ),
        (
            "user=c method=PATCH path=/repos/o/r#",
            0,
            OK,
            180,
            "endpoint-points",
        ),
        ("user=d method=GET path=/user", 0, None, 100, "in-flight"),
        (
            "user=e method=GET path=/user",
            0,
            Some("cpu_ms=3000"),
            30,
            "cpu",
        ),
        (
            "user=f method=POST path=/repos/o/r/issues",
            0,
            OK,
            80,
            "content-minute",
        ),
        (
            "user=g method=POST path=/repos/o/r/issues/#/comments",
            SECOND,
            OK,
            500,
            "content-hour",
        ),
        (
            "user=h method=POST path=/graphql points=100 nodes=500000",
            0,
            OK,
            50,
            "graphql",
        ),
        (
            "user=i method=POST path=/graphql points=1 nodes=500001",
            0,
            OK,
            0,
            "graphql-nodes",
        ),
    ];
    let primary = &assert_cases(&rig, &cases).await[0];
    let headers = ["limit", "remaining", "used", "resource"]
        .map(|name| primary.header(&format!("x-ratelimit-{name}")).unwrap());
    assert_eq!(headers, ["5000", "0", "5000", "core"]);
}

#[tokio::test]
async fn aws_usage_plans() {
    let rig = scheme("schemes/aws-usage-plans").await;
    let plans = ["basic"; 4]
        .into_iter()
        .chain(["silver"; 2])
        .chain(["gold"; 205])
        .enumerate();
    let keys = plans.map(|(key, plan)| json!({ "digest": KeyDigest::of(format!("k{key}").as_bytes()), "tenant": format!("t{key}"), "plan": plan }));
    rig.set("POST keys", keys.collect()).await;
    let cases = [
        ("api_key=k0 method=GET path=/pets", 0, OK, 20, "key-rate"),
        ("api_key=k1 method=POST path=/pets", 0, OK, 5, "method-rate"),
        (
            "api_key=k2 method=GET path=/pets",
            SECOND / 10,
            OK,
            1000,
            "key-quota",
        ),
        (
            "api_key=k3 method=POST path=/pets",
            SECOND / 2,
            OK,
            100,
            "method-quota",
        ),
        ("api_key=k4 method=GET path=/pets", 0, OK, 200, "key-rate"),
        ("api_key=invented", 0, OK, 0, "known-keys-only"),
        ("api_key=k1# account=one cost=1000", 0, OK, 5, "account"),
        ("api_key=k2# account=a# cost=2000", 0, OK, 10, "region"),
        ("api_key=k5 cost=200", 10 * MINUTE, OK, 250, "key-quota"),
        ("api_key=k6 cost=2000", 5 * MINUTE, OK, 5000, "key-quota"),
    ];
    let refusals = assert_cases(&rig, &cases).await;
    assert_eq!(
        (refusals[2].retry_after(), refusals[8].retry_after()),
        (Some(86_400 - 100), Some((7 * DAY - 2500 * MINUTE) / SECOND))
    );
}

#[tokio::test]
async fn shopify() {
    let rig = scheme("schemes/shopify").await;
    let cases = [
        (
            "app=a store=1 path=/admin/api/2028-01/orders.json",
            0,
            OK,
            40,
            "rest",
        ),
        // Four calls a second against a leak of two.
        (
            "app=b store=1 path=/admin/api/2028-01/orders.json",
            SECOND / 4,
            OK,
            79,
            "rest",
        ),
        (
            "app=a store=2 plan=advanced path=/admin/api/2028-01/orders.json",
            0,
            OK,
            80,
            "rest",
        ),
        (
            "app=a store=3 plan=plus path=/admin/api/2028-01/orders.json",
            0,
            OK,
            400,
            "rest",
        ),
        (
            "app=a store=1 path=/admin/api/2028-01/graphql.json points=500",
            0,
            Some("points=100"),
            16,
            "graphql",
        ),
        (
            "app=a store=3 plan=plus path=/admin/api/2028-01/graphql.json points=1001",
            0,
            OK,
            0,
            "graphql",
        ),
    ];
    assert_cases(&rig, &cases).await;
}

#[tokio::test]
async fn cloudflare() {
    let rig = scheme("schemes/cloudflare").await;
    let cases = [
        (
            "remote_address=192.0.2.1 method=POST path=/login",
            0,
            Some("status=403"),
            4,
            "failed-logins",
        ),
        (
            "remote_address=192.0.2.2 method=POST path=/form",
            0,
            Some("status=200 x-spam=yes"),
            2,
            "flagged-forms",
        ),
        (
            "remote_address=192.0.2.3 path=/search",
            0,
            Some("status=200 x-score=100"),
            4,
            "search-score",
        ),
    ];
    let waits: Vec<_> = assert_cases(&rig, &cases)
        .await
        .iter()
        .map(Answer::retry_after)
        .collect();
    assert_eq!(waits, [Some(600), Some(3600), Some(600)]);
    for call in [
        "remote_address=192.0.2.4 method=POST path=/login",
        "remote_address=192.0.2.4 method=POST path=/form",
    ]
    .repeat(10)
    {
        assert_eq!(
            rig.finish(&rig.check(call).await, "status=200")
                .await
                .status,
            200
        );
    }
}

#[tokio::test]
async fn model_api() {
    let rig = scheme("schemes/model-api").await;
    let small = Some("status=200 input_tokens=10 output_tokens=10 tokens=20");
    let cases = [
        (
            "tenant=a model=m path=/v1/messages",
            0,
            small,
            50,
            "requests",
        ),
        ("tenant=b model=m path=/v1/messages", 0, None, 8, "output"),
        (
            "tenant=c model=m# path=/v1/messages",
            0,
            None,
            10,
            "streams",
        ),
        (
            "tenant=d model=m path=/v1/messages input_tokens=15000",
            0,
            Some("status=200 output_tokens=1"),
            2,
            "input",
        ),
        (
            "tenant=e model=m path=/v1/messages",
            MINUTE,
            Some("status=200 tokens=1000000"),
            5,
            "monthly",
        ),
        (
            "tenant=f plan=scale model=m path=/v1/messages",
            MINUTE,
            Some("status=200 tokens=100000000"),
            6,
            "monthly",
        ),
        (
            "api_key=k# remote_address=192.0.2.1",
            0,
            OK,
            20,
            "strangers",
        ),
    ];
    assert_cases(&rig, &cases).await;
}

#[tokio::test]
async fn login() {
    let rig = scheme("login").await;
    let wrong = Some("status=401");
    let cases = [
        (
            "account=ivo remote_address=192.0.2.1",
            0,
            wrong,
            5,
            "account-and-address",
        ),
        (
            "account=una remote_address=192.0.2.#",
            0,
            wrong,
            30,
            "account",
        ),
        (
            "account=nobody remote_address=192.0.2.#",
            0,
            wrong,
            30,
            "account",
        ),
        (
            "account=user# remote_address=198.51.100.1",
            0,
            wrong,
            100,
            "address",
        ),
    ];
    let refusals = assert_cases(&rig, &cases).await;
    assert_eq!(
        refusals[1].body, refusals[2].body,
        "nothing in the answer depends on the account"
    );
    until_refused(&rig, "account=una remote_address=192.0.2.#", 0, wrong).await;
    assert_eq!(
        rig.passes(
            1,
            "account=una remote_address=203.0.113.7 known_device=true"
        )
        .await,
        1
    );

    for _ in 0..24 * 6 {
        until_refused(&rig, "account=IVO remote_address=192.0.2.1", 0, wrong).await;
        let owner = rig.check("account=ivo remote_address=203.0.113.7").await;
        assert_eq!(
            rig.finish(&owner, "status=200").await.status,
            200,
            "one address cannot lock the owner out"
        );
        rig.advance(HOUR / 6);
    }
}
