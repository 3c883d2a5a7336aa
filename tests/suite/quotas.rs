//! Plans, calendars, overage and usage.

use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use serde_json::{Value, json};
use weir::time::{DAY, HOUR};

use crate::support::rig::{Rig, StoreKind, TestStore, replica, settings, time};
use crate::support::within;

on_both_stores!(
    periods_follow_the_tenants_calendar,
    a_new_time_zone_neither_resets_nor_prolongs,
    a_rolling_quota_returns_as_it_ages,
    overage_is_counted_apart_and_capped,
    reads_are_earned,
    each_threshold_is_announced_once,
    usage_is_exported_for_two_periods,
);

#[tokio::test]
async fn a_plan_comes_from_the_tenant_then_the_call_then_the_default() {
    let policy = "
        limits: [{ name: api, per: tenant, window: 1/h }]
        plans: { free: { api: 2/h }, pro: { api: { window: 3/h } }, top: { api: unlimited } }
        default_plan: free
        tenants: { Acme: { plan: pro }, birch: { plan: pro, limits: { api: 4/h } } }";
    let rig = Rig::in_memory(policy).await;
    let cases = [
        ("tenant=a", 2),
        ("tenant=b plan=PRO", 3),
        ("tenant=c plan=gold", 2),
        ("tenant=d plan=top", 9),
        ("tenant=acme plan=top", 3),
        ("tenant=birch", 4),
    ];
    for (call, passed) in cases {
        assert_eq!(rig.passes(9, call).await, passed, "{call}");
    }
    assert_eq!(
        rig.metric("weir_decisions_total plan=pro result=allowed")
            .await,
        10.0
    );
}

async fn periods_follow_the_tenants_calendar(store: StoreKind) {
    // A tenant's settings, its cycle, a time in a period, and that period's end.
    let cases = [
        (
            "time_zone: Europe/Berlin",
            "month",
            "2028-02-10T00:00:00",
            "2028-02-29T23:00:00",
        ),
        (
            "time_zone: Europe/Berlin",
            "month",
            "2028-03-10T00:00:00",
            "2028-03-31T22:00:00",
        ),
        (
            "time_zone: Europe/Berlin",
            "day",
            "2028-03-25T23:00:00",
            "2028-03-26T22:00:00",
        ),
        (
            "time_zone: Europe/Berlin",
            "day",
            "2028-10-28T22:00:00",
            "2028-10-29T23:00:00",
        ),
        // Midnight does not exist there that day.
        (
            "time_zone: America/Santiago",
            "day",
            "2028-09-02T12:00:00",
            "2028-09-03T04:00:00",
        ),
        (
            "time_zone: Pacific/Auckland",
            "week",
            "2028-01-10T12:00:00",
            "2028-01-16T11:00:00",
        ),
        (
            "billing_day: 31",
            "month",
            "2028-01-31T00:00:00",
            "2028-02-29T00:00:00",
        ),
        (
            "billing_day: 31",
            "month",
            "2028-02-29T00:00:00",
            "2028-03-31T00:00:00",
        ),
        (
            "billing_day: 15, time_zone: America/New_York",
            "month",
            "2028-03-01T00:00:00",
            "2028-03-15T04:00:00",
        ),
    ];
    for (calendar, cycle, during, end) in cases {
        let rig = Rig::start(store, &format!("limits: [{{ name: q, per: tenant, quota: 1/{cycle} }}]\ntenants: {{ a: {{ {calendar} }} }}")).await;
        rig.at(during);
        assert_eq!(
            rig.check("tenant=a").await.limit("q")["reset"],
            time(end).since(time(during)) / 1_000_000,
            "{calendar} {during}"
        );
        rig.store.clock.set(time(end) - 1);
        assert_eq!(rig.passes(1, "tenant=a").await, 0, "{calendar} {during}");
        rig.advance(1);
        assert_eq!(rig.passes(2, "tenant=a").await, 1, "{calendar} {during}");
    }
}

async fn a_new_time_zone_neither_resets_nor_prolongs(store: StoreKind) {
    for (zone, before, after) in [
        (
            "Europe/Berlin",
            "2028-01-31T22:30:00",
            "2028-01-31T23:30:00",
        ),
        (
            "America/Denver",
            "2028-02-01T03:00:00",
            "2028-02-01T07:00:00",
        ),
    ] {
        let policy = "limits: [{ name: q, per: tenant, quota: 2/month }]";
        let rig = Rig::start(store, policy).await;
        assert_eq!(rig.passes(3, "tenant=a").await, 2);
        rig.set_policy(&format!(
            "{policy}\ntenants: {{ a: {{ time_zone: {zone} }} }}"
        ));
        rig.at(before);
        assert_eq!(rig.passes(1, "tenant=a").await, 0, "{zone}");
        rig.at(after);
        assert_eq!(rig.passes(3, "tenant=a").await, 2, "{zone}");
    }
}

async fn a_rolling_quota_returns_as_it_ages(store: StoreKind) {
    let rig = Rig::start(store, "limits: [{ name: q, per: tenant, quota: 10/30d }]").await;
    rig.check("tenant=a cost=4").await;
    rig.advance(25 * DAY);
    assert_eq!(rig.passes(9, "tenant=a").await, 6);
    let refused = rig.check("tenant=a").await;
    assert_eq!(
        (refused.refusal(), refused.retry_after()),
        ((429, "quota", "q"), Some(5 * 86_400))
    );
    rig.advance(5 * DAY);
    assert_eq!(rig.passes(9, "tenant=a").await, 4);
}

#[tokio::test]
async fn usage_follows_a_plan_that_is_removed() {
    let rig = Rig::in_memory(
        "limits: [{ name: q, per: tenant, quota: 10/day }]\nplans: { pro: { q: 99/day } }",
    )
    .await;
    rig.set("PUT tenants/mar-1/plan", json!({ "plan": "pro" }))
        .await;
    rig.passes(3, "tenant=mar-1").await;
    within(5, "the tenant is listed", async || {
        rig.next()
            .admin("GET usage?format=csv", Value::Null)
            .await
            .text
            .contains("\n'mar-1,pro,")
    })
    .await;
    rig.set("DELETE tenants/mar-1/plan", Value::Null).await;
    assert_eq!(usage(&rig, "mar-1").await["limit"], 10);
}

async fn usage(rig: &Rig, tenant: &str) -> Value {
    rig.next()
        .admin(&format!("GET tenants/{tenant}/usage"), Value::Null)
        .await
        .body["limits"][0]
        .clone()
}

async fn overage_is_counted_apart_and_capped(store: StoreKind) {
    let rig = Rig::start(store, "limits: [{ name: q, per: tenant, quota: 100/day, soft: 80%, overage: 50%, block_for: 1s }]").await;
    let warns = async |cost: u64| {
        let answer = rig.check(&format!("tenant=a cost={cost}")).await;
        assert_eq!(
            answer.header("x-ratelimit-warning").is_some(),
            answer.limit("q")["warning"] == true
        );
        (
            answer.status,
            answer.header("x-ratelimit-warning").is_some(),
        )
    };
    assert_eq!(
        (warns(79).await, warns(1).await),
        ((200, false), (200, true))
    );
    let crossing = rig.check("tenant=a cost=40").await;
    assert_eq!(
        (
            crossing.status,
            crossing.left("q"),
            &usage(&rig, "a").await["current"]["overage"]
        ),
        (200, 0, &json!(20))
    );
    rig.finish(&crossing, "cost=25").await;
    rig.at("23:59:59");
    let last = rig.check("tenant=a cost=45").await;
    assert_eq!((last.status, warns(1).await), (200, (429, false)));

    rig.advance(HOUR / 60);
    rig.finish(&last, "cost=35").await;
    let usage = usage(&rig, "a").await;
    assert_eq!(
        usage["last"],
        json!({ "start": "2028-01-10T00:00:00Z", "end": "2028-01-11T00:00:00Z", "used": 140, "overage": 40 })
    );
    assert_eq!(
        (&usage["current"]["used"], &usage["current"]["overage"]),
        (&json!(0), &json!(0))
    );
}

async fn reads_are_earned(store: StoreKind) {
    let policy = "
        routes: [{ name: pay }, { name: read }]
        limits:
          - { name: reads, per: tenant, routes: read, quota: 10000/30d, earn: { each: 500, from: payments } }
          - { name: payments, per: tenant, routes: pay, quota: unlimited/30d }";
    let rig = Rig::start(store, policy).await;
    assert_eq!(
        rig.check("tenant=a route=read cost=10000")
            .await
            .left("reads"),
        0
    );
    rig.passes(20, "tenant=a route=pay").await;
    assert_eq!(rig.passes(1, "tenant=a route=read").await, 0);
    rig.advance(DAY);
    rig.passes(3, "tenant=a route=pay").await;
    let read = rig.check("tenant=a route=read").await;
    assert_eq!(
        (read.left("reads"), read.header("ratelimit-policy")),
        (1499, Some(r#""reads";q=11500;w=2592000"#))
    );
    assert_eq!(usage(&rig, "a").await["limit"], 11_500);
    let huge = json!({ "domain": "api", "attributes": { "tenant": "a", "route": "read" }, "hits": u64::MAX });
    assert_eq!(
        rig.next().post("/v1/check", huge).await.refusal(),
        (429, "too_large", "reads")
    );
    rig.advance(29 * DAY);
    assert_eq!(rig.check("tenant=a route=read").await.left("reads"), 9998);
}

async fn each_threshold_is_announced_once(store: StoreKind) {
    let events = Arc::new(Mutex::new(Vec::new()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/hook", listener.local_addr().unwrap());
    let taken = events.clone();
    let take = async move |axum::Json(event): axum::Json<Value>| taken.lock().unwrap().push(event);
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(take)).into_future());

    let store = TestStore::new(store);
    let mut replicas = Vec::new();
    for _ in 0..3 {
        let mut settings = settings(store.backend());
        settings.webhook = url.parse().ok();
        replicas.push(
            replica(
                "limits: [{ name: q, per: tenant, quota: 100/day, soft: [50%, 80%], overage: 10 }]",
                settings,
            )
            .await,
        );
    }
    let spend = async |calls| {
        join_all(
            replicas
                .iter()
                .cycle()
                .take(calls)
                .map(|(_, client)| client.check("tenant=a")),
        )
        .await
    };
    spend(60).await;
    replicas[0]
        .1
        .post(
            "/v1/refund",
            json!({ "domain": "api", "attributes": { "tenant": "a", "cost": 30 } }),
        )
        .await;
    spend(200).await;
    within(5, "the first day's events", async || {
        events
            .lock()
            .unwrap()
            .iter()
            .filter(|event| event["quota"] == 100)
            .count()
            >= 4
    })
    .await;
    store.clock.advance(DAY);
    spend(50).await;
    // Stopping delivers whatever is left.
    join_all(replicas.into_iter().map(|(server, _)| server.stop())).await;

    let (refusals, events): (Vec<_>, Vec<_>) = events
        .lock()
        .unwrap()
        .drain(..)
        .partition(|event| event["event"] == "first_refusal");
    assert!(
        matches!(&refusals[..], [only] if only["tenant"] == "a" && only["limit"] == "q"),
        "{refusals:?}"
    );
    let mut seen: Vec<_> = events
        .iter()
        .map(|event| {
            (
                event["threshold"].as_u64().unwrap(),
                event["event"].as_str().unwrap(),
            )
        })
        .collect();
    seen.sort_unstable();
    assert_eq!(
        seen,
        [
            (50, "quota_warning"),
            (50, "quota_warning"),
            (80, "quota_warning"),
            (100, "quota_exhausted"),
            (110, "overage_exhausted")
        ]
    );
    assert!(
        events
            .iter()
            .all(|event| event["tenant"] == "a" && event["limit"] == "q" && event["quota"] == 100)
    );
}

async fn usage_is_exported_for_two_periods(store: StoreKind) {
    let policy = "
        limits: [{ name: monthly, per: tenant, quota: 10/month, overage: unlimited }, { name: guard, quota: 999/month }]
        plans: { pro: { monthly: 20/month } }";
    let rig = Rig::start(store, policy).await;
    for call in [
        "tenant=acme cost=12",
        "tenant=birch plan=pro cost=3",
        "tenant==cmd()",
        "tenant=007",
        "tenant=a,\"b\";=1",
    ] {
        rig.check(call).await;
    }
    let export = async |query: &str| {
        rig.next()
            .admin(&format!("GET usage?{query}"), Value::Null)
            .await
    };
    within(5, "all tenants are listed", async || {
        export("").await.body.as_array().unwrap().len() == 5
    })
    .await;
    let january = "2028-01-01T00:00:00Z,2028-02-01T00:00:00Z";
    let expected = [
        "tenant,plan,limit,route,start,end,quota,used,overage".to_owned(),
        format!("'007,,monthly,,{january},10,1,0"),
        format!("'=cmd(),,monthly,,{january},10,1,0"),
        format!("\"a,\"\"b\"\";'=1\",,monthly,,{january},10,1,0"),
        format!("acme,,monthly,,{january},10,12,2"),
        format!("birch,pro,monthly,,{january},20,3,0"),
    ];
    assert_eq!(
        export("format=csv").await.text.lines().collect::<Vec<_>>(),
        expected
    );
    let birch = usage(&rig, "birch").await;
    assert_eq!(
        (
            &birch["limit"],
            &birch["remaining"],
            &usage(&rig, "birch").await
        ),
        (&json!(20), &json!(17), &birch),
        "looking is free"
    );

    rig.at("2028-02-29T23:00:00");
    rig.check("tenant=acme").await;
    let current = export("period=current").await.body;
    let last = export("period=last").await.body;
    assert_eq!(
        (
            current.as_array().unwrap().len(),
            &current[0]["used"],
            last.as_array().unwrap().len()
        ),
        (1, &json!(1), 5)
    );
    assert_eq!(
        (&last[3]["tenant"], &last[3]["used"], &last[3]["overage"]),
        (&json!("acme"), &json!(12), &json!(2))
    );
    rig.at("2028-03-01T00:00:00");
    assert_eq!(
        export("period=last").await.body.as_array().unwrap().len(),
        1
    );
}
