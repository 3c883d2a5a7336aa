//! Priorities, reported utilisation and fair shares.

use std::collections::VecDeque;
use std::sync::Arc;

use serde_json::json;
use weir::engine::Request;
use weir::limiter::{Limiter, Replica};
use weir::time::{MILLISECOND, Micros, SECOND};

use crate::support::rig::{Rig, StoreKind, TestStore, parse};

on_both_stores!(
    low_priorities_go_first,
    reported_utilisation_sheds_until_it_lapses,
    a_looping_tenant_gets_only_the_slack
);

const ROUTES: &str = "
routes: [{ name: report, priority: low }, { name: read }, { name: pay, priority: critical }]
priorities: { low: { mode: test } }";

async fn low_priorities_go_first(store: StoreKind) {
    for size in ["rate: 10/h", "concurrent: 10"] {
        let limits = format!(
            "limits: [{{ name: guard, {size}, shed: {{ low: 50%, normal: 80% }} }}, {{ name: own, per: tenant, window: 99/h }}]"
        );
        let rig = Rig::start(store, &format!("{ROUTES}\n{limits}")).await;
        for (call, passed) in [
            ("route=report", 5),
            ("route=pay mode=test", 0),
            ("route=read", 3),
            ("route=pay", 2),
        ] {
            assert_eq!(
                rig.passes(8, &format!("tenant=a {call}")).await,
                passed,
                "{size}: {call}"
            );
        }
        let shed = rig.check("tenant=a route=report").await;
        assert_eq!(
            (shed.refusal(), shed.left("own")),
            ((503, "shed", "guard"), 89)
        );
        assert_eq!(
            rig.metric("weir_decisions_total cause=shed limit=guard")
                .await,
            23.0
        );
    }
}

async fn reported_utilisation_sheds_until_it_lapses(store: StoreKind) {
    let limits = "limits: [{ name: workers, utilisation: true, shed: { low: 70%, normal: 90% } }]";
    let rig = Rig::start(store, &format!("{ROUTES}\n{limits}")).await;
    let report = async |limit: &str, utilisation: f64| {
        rig.next().post("/v1/utilisation", json!({ "domain": "api", "limit": limit, "utilisation": utilisation, "ttl_ms": 5000 })).await.status
    };
    let passing = async || {
        [
            rig.passes(1, "route=report").await,
            rig.passes(1, "route=read").await,
            rig.passes(1, "route=pay").await,
        ]
    };
    assert_eq!(passing().await, [1, 1, 1]);
    for (utilisation, expected) in [
        (0.69, [1, 1, 1]),
        (0.7, [0, 1, 1]),
        (0.0, [1, 1, 1]),
        (1.0, [0, 0, 1]),
    ] {
        assert_eq!(
            (report("workers", utilisation).await, passing().await),
            (200, expected),
            "{utilisation}"
        );
    }
    let shed = rig.check("route=read").await;
    assert_eq!(
        (shed.refusal(), shed.retry_after()),
        ((503, "shed", "workers"), Some(5))
    );
    assert_eq!(
        (report("workers", 85.0).await, report("wokers", 0.5).await),
        (400, 400)
    );
    rig.advance(5 * SECOND);
    assert_eq!(passing().await, [1, 1, 1]);
}

async fn a_looping_tenant_gets_only_the_slack(store: StoreKind) {
    let rig = Rig::start(
        store,
        "limits: [{ name: guard, concurrent: 20, fair: tenant }]",
    )
    .await;
    assert_eq!(
        rig.passes(30, "tenant=alone").await,
        18,
        "a lone tenant leaves room for a newcomer"
    );
    rig.advance(60 * SECOND);
    assert_eq!(rig.passes(1, "tenant=quiet").await, 1);
    assert_eq!(rig.passes(30, "tenant=looping").await, 17);
    assert_eq!(rig.passes(5, "tenant=quiet").await, 2);
}

#[tokio::test]
async fn a_call_too_large_for_its_priority_is_shed() {
    let rig = Rig::in_memory(&format!(
        "{ROUTES}\nlimits: [{{ name: guard, rate: 100/h, shed: {{ low: 50% }} }}]"
    ))
    .await;
    assert_eq!(
        rig.check("mode=test cost=60").await.refusal(),
        (503, "shed", "guard")
    );
    assert_eq!(rig.passes(1, "cost=60").await, 1);
}

#[tokio::test]
async fn the_wait_is_enough_for_a_caller_that_has_just_passed_its_share() {
    for calls in 25..40 {
        let rig =
            Rig::in_memory("limits: [{ name: guard, rate: 1/s, burst: 20, fair: tenant }]").await;
        rig.passes(1, "tenant=b").await;
        rig.passes(1, "tenant=c").await;
        rig.passes(calls, "tenant=a").await;
        rig.advance(rig.check("tenant=a").await.retry_after().unwrap() * SECOND);
        assert_eq!(rig.passes(1, "tenant=a").await, 1, "after {calls} calls");
    }
}

/// Calls that come at random, at a mean rate, from some time on.
struct Source {
    tenant: String,
    route: &'static str,
    per_second: f64,
    from: Micros,
    sent: u32,
    passed: u32,
}

const CAPACITY: f64 = 200.0;
const CALL_TIME: Micros = SECOND;
const LENGTH: Micros = 60 * SECOND;

/// Returns the share of the capacity that was used.
async fn simulate(kind: StoreKind, size: &str, sources: &mut [Source]) -> f64 {
    let policy = parse(&format!(
        "{ROUTES}\nlimits: [{{ name: guard, {size}, fair: tenant }}]"
    ));
    let store = TestStore::new(kind);
    let limiter = Limiter::new(
        Arc::new(policy),
        store.backend().open().await,
        Arc::new(Replica::new(0).unwrap()),
    );
    let mut random = fastrand::Rng::with_seed(3);
    let mut in_flight = VecDeque::<(Micros, String)>::new();
    for now in (0..LENGTH).step_by(MILLISECOND as usize) {
        store.clock.advance(MILLISECOND);
        while let Some((_, ticket)) = in_flight.front().filter(|(ends, _)| *ends <= now) {
            limiter
                .finish(ticket.as_bytes(), &Request::new(b""), None)
                .await
                .unwrap();
            in_flight.pop_front();
        }
        random.shuffle(sources);
        for source in sources.iter_mut() {
            let calls_now = now >= source.from && random.f64() < source.per_second / 1e3;
            if !calls_now {
                continue;
            }
            let attributes = [("tenant", &*source.tenant), ("route", source.route)];
            let request = Request::with("api", attributes);
            let decision = limiter.check(&request, None).await;
            source.sent += 1;
            source.passed += u32::from(decision.is_allowed());
            if let Some(ticket) = decision.ticket {
                in_flight.push_back((now + CALL_TIME, ticket));
            }
        }
    }
    let passed: u32 = sources.iter().map(|source| source.passed).sum();
    f64::from(passed) / (CAPACITY * (LENGTH / SECOND) as f64)
}

/// Ten times the capacity, with 20 tenants whose equal share is 10 calls a second.
#[tokio::test]
async fn overload_spares_critical_calls_and_modest_tenants() {
    let source = |name: &str, number: u32, route, per_second, from| Source {
        tenant: format!("{name}-{number}"),
        route,
        per_second,
        from,
        sent: 0,
        passed: 0,
    };
    // Slots are shared moment by moment, and a mean of 4 in flight already has peaks of 10.
    let cases = [
        ("rate: 200/s, shed: { low: 50%, normal: 90% }", 8),
        ("concurrent: 200, shed: { low: 50%, normal: 99% }", 4),
    ];
    for (size, busiest_modest) in cases {
        let mut sources = vec![source("critical", 0, "pay", 4.0, 0)];
        for number in 0..11 {
            let per_second = f64::from(1 + number % busiest_modest);
            sources.push(source("modest", number, "read", per_second, 0));
        }
        for number in 0..4 {
            let from = u64::from(1 + 5 * number) * SECOND;
            sources.push(source("looping", number, "read", 300.0, from));
        }
        for number in 0..4 {
            sources.push(source("bulk", number, "report", 250.0, 0));
        }
        let used = simulate(StoreKind::Memory, size, &mut sources).await;

        let offered: u32 = sources.iter().map(|source| source.sent).sum();
        let least = |name: &str| {
            let named = sources
                .iter()
                .filter(|source| source.tenant.starts_with(name));
            named
                .map(|source| f64::from(source.passed) / f64::from(source.sent))
                .fold(1.0, f64::min)
        };
        let critical = least("critical");
        let modest = least("modest");
        println!(
            "{size}: {offered} calls; critical {critical:.4}, worst modest tenant {modest:.4}, capacity used {used:.4}"
        );
        assert!(offered >= 120_000 && critical == 1.0 && modest >= 0.99 && used >= 0.9);
    }
}
