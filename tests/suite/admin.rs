//! The admin API and its commands.

use std::io::Write;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use weir::policy::KeyDigest;
use weir::time::HOUR;

use crate::command::weir;
use crate::support::client::{Answer, Client};
use crate::support::process::{Redis, Weir, free_port, write};
use crate::support::rig::{Rig, StoreKind, replica, settings, whole};
use crate::support::{project_file, within};

on_both_stores!(
    one_tenant_is_changed_at_run_time,
    precedence_is_shown_and_overrides_expire,
    many_keys_reach_a_new_replica
);

const HOURLY: &str = "limits: [{ name: hourly, per: tenant, window: 5/h }, { name: monthly, per: tenant, quota: 100/month }]";

async fn one_tenant_is_changed_at_run_time(store: StoreKind) {
    let mut rig = Rig::start(store, HOURLY).await;
    assert_eq!(rig.passes(6, "tenant=cedar").await, 5);
    rig.set(
        "PUT tenants/Cedar/overrides/hourly",
        json!({ "value": "8/h" }),
    )
    .await;
    assert_eq!(
        (
            rig.passes(9, "tenant=cedar").await,
            rig.passes(9, "tenant=damson").await
        ),
        (3, 5)
    );

    for _ in 0..3 {
        rig.replicas.remove(0).0.stop().await;
        rig.replicas
            .push(replica(HOURLY, settings(rig.store.backend())).await);
    }
    let reset = rig
        .next()
        .admin(
            "POST reset",
            json!({ "attributes": { "tenant": "cedar" }, "limit": "hourly" }),
        )
        .await;
    assert_eq!(reset.body, json!({ "reset": ["hourly"] }));
    assert_eq!(
        (
            rig.passes(12, "tenant=cedar").await,
            rig.check("tenant=cedar").await.left("monthly")
        ),
        (8, 84)
    );

    rig.set("DELETE tenants/cedar/overrides/hourly", Value::Null)
        .await;
    rig.next()
        .admin("POST reset", json!({ "attributes": { "tenant": "cedar" } }))
        .await;
    assert_eq!(
        (
            rig.passes(12, "tenant=cedar").await,
            rig.check("tenant=cedar").await.left("monthly")
        ),
        (5, 95)
    );
}

async fn precedence_is_shown_and_overrides_expire(store: StoreKind) {
    let policy = "
        limits: [{ name: api, per: tenant, rate: 1/s }]
        plans: { free: {}, pro: { api: 10/s } }
        tenants: { acme: { plan: free, limits: { api: { burst: 30 } } } }";
    let rig = Rig::start(store, policy).await;
    rig.set(
        "PUT tenants/acme/plan",
        json!({ "plan": "pro", "time_zone": "Asia/Tokyo", "billing_day": 9, "expires_in": "2h" }),
    )
    .await;
    rig.set(
        "PUT tenants/acme/overrides/api",
        json!({ "value": { "rate": "99/s" }, "expires_at": "2028-01-10T13:00:00Z" }),
    )
    .await;
    let shown = rig.next().admin("GET tenants/acme", Value::Null).await.body;
    let layers = [
        ("limit", "1/s"),
        ("plan", "10/s"),
        ("tenant", "10/s, burst 30"),
        ("override", "99/s"),
    ];
    let layers = layers.map(|(source, allows)| json!({ "source": source, "allows": allows }));
    let limits =
        json!([{ "name": "api", "allows": "99/s", "source": "override", "layers": layers }]);
    assert_eq!(
        shown["terms"],
        json!({ "plan": "pro", "time_zone": "Asia/Tokyo", "billing_day": 9, "limits": limits })
    );
    assert_eq!(
        shown["overrides"]["api"],
        json!({ "value": { "rate": "99/s" }, "expires_at": "2028-01-10T13:00:00Z" })
    );

    for policy in [
        r#""api";q=99;w=1"#,
        r#""api";q=10;w=1;weir-burst=30"#,
        r#""api";q=1;w=1;weir-burst=30"#,
    ] {
        assert_eq!(
            rig.check("tenant=acme").await.header("ratelimit-policy"),
            Some(policy)
        );
        rig.advance(HOUR);
    }
}

async fn many_keys_reach_a_new_replica(store: StoreKind) {
    let rig = Rig::start(store, HOURLY).await;
    for page in 0..3 {
        let keys = (0..1000).map(|key| json!({ "digest": KeyDigest::of(format!("k{page}-{key}").as_bytes()), "tenant": "acme" }));
        assert_eq!(
            rig.next().admin("POST keys", keys.collect()).await.status,
            204
        );
    }
    rig.set(
        &format!("DELETE keys/{}", KeyDigest::of(b"k0-0")),
        Value::Null,
    )
    .await;
    let (_server, late) = replica(HOURLY, settings(rig.store.backend())).await;
    assert_eq!(
        (
            late.check("api_key=k2-999").await.left("hourly"),
            &late.check("api_key=k0-0").await.body["limits"]
        ),
        (4, &json!([]))
    );
    assert_eq!(
        late.admin("GET tenants/acme", Value::Null).await.body["keys"]
            .as_array()
            .unwrap()
            .len(),
        2999
    );
}

#[tokio::test]
async fn a_decision_with_overrides_is_one_round_trip() {
    let rig = Rig::start(
        StoreKind::Redis,
        "limits: [{ name: hourly, per: tenant, window: 5/h }]",
    )
    .await;
    rig.set(
        "POST keys",
        json!([{ "digest": KeyDigest::of(b"key"), "tenant": "acme" }]),
    )
    .await;
    rig.set(
        "PUT tenants/acme/overrides/hourly",
        json!({ "value": "500/h" }),
    )
    .await;
    let redis = rig.store.redis.as_ref().unwrap();
    redis.run::<()>(&["CONFIG", "RESETSTAT"]);
    assert_eq!(rig.passes(300, "api_key=key").await, 300);
    let commands: String = redis.run(&["INFO", "commandstats"]);
    assert!(
        commands.contains("cmdstat_mget:calls=300,") && !commands.contains("cmdstat_h"),
        "{commands}"
    );

    redis.run::<()>(&["FLUSHALL"]);
    within(3, "settings follow the store", async || {
        rig.check("api_key=key").await.body["limits"] == json!([])
    })
    .await;
}

#[tokio::test]
async fn mistakes_are_named_and_change_nothing() {
    let rig = Rig::in_memory(HOURLY).await;
    let cases = [
        (
            "PUT tenants/a/overrides/hourli",
            json!({ "value": "8/h" }),
            404,
            "did you mean `hourly`?",
        ),
        (
            "PUT tenants/a/overrides/hourly",
            json!({ "value": 8 }),
            400,
            "needs a period",
        ),
        (
            "PUT tenants/a/overrides/hourly",
            json!({ "value": { "quota": "8/day" } }),
            400,
            "takes no `quota`",
        ),
        (
            "PUT tenants/a/overrides/hourly",
            json!({ "value": "8/h", "expires_at": "2020-01-01T00:00:00Z" }),
            400,
            "has passed",
        ),
        (
            "PUT tenants/a/plan",
            json!({ "plan": "pro" }),
            400,
            "unknown plan `pro`",
        ),
        (
            "PUT tenants/a/plan",
            json!({ "billing_day": 32 }),
            400,
            "no month has a day 32",
        ),
        (
            "PUT tenants/%20/plan",
            json!({}),
            400,
            "a tenant's name has",
        ),
        (
            "POST reset",
            json!({ "attributes": { "tennant": "a" } }),
            400,
            "pick out no counter",
        ),
        (
            &format!("DELETE keys/{}", KeyDigest::of(b"key")),
            Value::Null,
            404,
            "no such key",
        ),
    ];
    for (line, body, status, cause) in cases {
        let answer = rig.next().admin(line, body).await;
        assert!(
            answer.status == status && answer.text.contains(cause),
            "{line}: {answer:?}"
        );
    }
    assert_eq!(rig.passes(9, "tenant=a").await, 5);
}

#[tokio::test]
async fn the_api_is_guarded_and_metrics_are_not() {
    let folder = TempDir::new().unwrap();
    let token = format!(
        "--admin-token-file={}",
        write(folder.path(), "token", "sesame\r\n").display()
    );
    let open = format!("--admin=0.0.0.0:{}", free_port());
    type Header = (&'static str, &'static str);
    type Calls = &'static [(Header, u16)];
    let cases: [(&[&str], Calls); 3] = [
        (
            &[],
            &[
                (("accept", "*/*"), 204),
                (("origin", "https://elsewhere.example"), 403),
                (("origin", "null"), 403),
                (("host", "rebound.example"), 403),
            ],
        ),
        (&[&open], &[(("accept", "*/*"), 403)]),
        (
            &[&open, &token],
            &[
                (("accept", "*/*"), 401),
                (("authorization", "Bearer sesam"), 401),
                (("authorization", "Bearer sesame"), 204),
            ],
        ),
    ];
    for (arguments, calls) in cases {
        let weir = Weir::start(&whole(HOURLY), arguments);
        let client = Client::of(&weir);
        for ((name, value), status) in calls {
            let call = client
                .http
                .put(format!(
                    "{}/v1/domains/api/tenants/a/plan",
                    client.admin_url
                ))
                .header(*name, *value);
            assert_eq!(
                Answer::to(call.body("{}")).await.status,
                *status,
                "{arguments:?} {name}: {value}"
            );
        }
        assert!(client.metrics().await.contains("weir_fallback_mode 0"));
    }
}

#[tokio::test]
async fn every_described_call_is_served() {
    let rig = Rig::in_memory(HOURLY).await;
    let description = project_file("proto/openapi.yaml");
    let client = rig.next();
    let paths = yaml_serde::from_str::<Value>(&description).unwrap()["paths"].clone();
    for (path, item) in paths.as_object().unwrap() {
        let base = if item.get("servers").is_some() {
            &client.http_url
        } else {
            &client.admin_url
        };
        for method in ["get", "put", "post", "delete"] {
            let answer = Answer::to(client.http.request(
                method.to_uppercase().parse().unwrap(),
                format!("{base}{path}"),
            ))
            .await;
            let is_served = answer.status != 405 && !answer.text.contains("no such call");
            assert_eq!(is_served, item.get(method).is_some(), "{method} {path}");
        }
    }
    assert_eq!(
        Answer::to(
            client
                .http
                .get(format!("{}/openapi.yaml", client.admin_url))
        )
        .await
        .text,
        description
    );
}

#[tokio::test]
async fn the_commands_drive_the_api_and_are_logged() {
    let redis = Redis::start();
    let server = Weir::start(
        &whole(&format!(
            "{HOURLY}\nplans: {{ pro: {{ monthly: 500/month }} }}"
        )),
        &["--redis", &redis.url(), "--redis-timeout=5s"],
    );
    let client = Client::of(&server);
    let admin = format!("--admin={}", server.admin);
    let run = |line: &str| {
        let (code, output) = weir(&line.split('|').chain([&*admin]).collect::<Vec<_>>());
        assert_eq!(code, Some(0), "{line}: {output}");
        output
    };
    let mut set_key = Weir::command()
        .args(["key", "set", "a/b", &admin])
        .stdin(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    set_key
        .stdin
        .take()
        .unwrap()
        .write_all(b"sk_live\r\n")
        .unwrap();
    assert!(set_key.wait().unwrap().success());
    run("plan|set|a/b|pro|--billing-day=15");
    run("override|set|a/b|hourly|{ window: 8/h }|--expires=2h");
    let checked = client.check("api_key=sk_live cost=3").await;
    assert_eq!((checked.left("hourly"), checked.left("monthly")), (5, 497));
    assert!(
        run("tenant|a/b").contains(r#""allows": "8/h""#)
            && run("usage|a/b").contains(r#""remaining": 497"#)
    );
    within(5, "the tenant is exported", async || {
        run("usage|--csv").contains("\na/b,pro,monthly,")
    })
    .await;

    for line in [
        "reset|tenant=a/b",
        "override|remove|a/b|hourly",
        "plan|remove|a/b",
        &format!("key|remove|{}", KeyDigest::of(b"sk_live")),
    ] {
        run(line);
    }
    let checked = client.check("tenant=a/b").await;
    assert_eq!((checked.left("hourly"), checked.left("monthly")), (4, 99));
    assert_eq!(
        weir(&["override", "set", "a", "hourli", "1/h", &admin]),
        (
            Some(1),
            "error: unknown limit `hourli`; did you mean `hourly`?\n".into()
        )
    );
    let log = server.process.output();
    assert_eq!(
        (
            log.matches("setting changed").count(),
            log.matches("counters reset").count()
        ),
        (6, 1),
        "{log}"
    );
}

#[tokio::test]
async fn a_state_file_keeps_quotas_and_overrides() {
    let folder = TempDir::new().unwrap();
    let policy = whole(HOURLY);
    let path = folder.path().join("state");
    let flag = format!("--state-file={}", path.display());
    let plain = Weir::start(&policy, &[]);
    assert!(
        plain
            .process
            .output()
            .contains("quotas and overrides live in memory")
    );

    let mut first = Weir::start(&policy, &[&flag]);
    Client::of(&first)
        .admin("PUT tenants/a/overrides/hourly", json!({ "value": "80/h" }))
        .await;
    Client::of(&first).check("tenant=a cost=10").await;
    let second = weir(&["serve", "--config=config/example.yaml", &flag]);
    assert!(
        second.0 == Some(1) && second.1.contains("another weir is using it"),
        "{second:?}"
    );
    first.process.signal(Signal::TERM);
    assert!(
        tokio::task::spawn_blocking(move || first.process.wait())
            .await
            .unwrap()
            .success()
    );

    // A crash keeps what was saved a moment before, even if it tore the last line.
    let mut crashing = Weir::start(&policy, &[&flag]);
    let length = std::fs::metadata(&path).unwrap().len();
    assert_eq!(
        Client::of(&crashing)
            .check("tenant=a cost=20")
            .await
            .left("monthly"),
        70
    );
    within(5, "the counts are saved", async || {
        std::fs::read_to_string(&path).unwrap()[length as usize..]
            .matches("counter")
            .count()
            == 2
    })
    .await;
    crashing.process.kill();
    std::fs::File::options()
        .append(true)
        .open(&path)
        .unwrap()
        .write_all(b"{\"counter\":[[1,")
        .unwrap();

    let last = Weir::start(&policy, &[&flag]);
    let checked = Client::of(&last).check("tenant=a").await;
    assert_eq!((checked.left("hourly"), checked.left("monthly")), (49, 69));
    assert_eq!(
        Client::of(&last).admin("GET usage", Value::Null).await.body[0]["used"],
        31
    );

    let foreign = write(folder.path(), "notes", "not a state file");
    assert_eq!(
        weir(&[
            "serve",
            "--config=config/example.yaml",
            "--state-file",
            foreign.to_str().unwrap()
        ])
        .0,
        Some(1)
    );
    assert_eq!(
        std::fs::read_to_string(foreign).unwrap(),
        "not a state file"
    );
}
