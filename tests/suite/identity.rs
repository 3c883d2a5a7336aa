//! Who is counted, in whatever spelling.

use serde_json::json;
use weir::policy::KeyDigest;
use weir::time::HOUR;

use crate::support::client::{Answer, Client, http_client};
use crate::support::envoy::{App, replaced};
use crate::support::process::{Process, Redis, Weir, free_port, nginx};
use crate::support::rig::{Rig, whole};
use crate::support::{project_file, within};

/// The spellings of each inner list share a count, and no two lists do.
async fn assert_identities(settings: &str, attribute: &str, identities: &[&[&str]]) {
    let rig = Rig::in_memory(&format!(
        "{settings}\nlimits: [{{ name: api, per: {attribute}, window: 99/h }}]"
    ))
    .await;
    for spellings in identities {
        for (earlier, spelling) in spellings.iter().enumerate() {
            let answer = rig
                .next()
                .post(
                    "/v1/check",
                    json!({ "domain": "api", "attributes": { attribute: spelling } }),
                )
                .await;
            assert_eq!(
                answer.left("api"),
                98 - earlier as u64,
                "{attribute} {spelling:?}"
            );
        }
    }
}

const UUIDS: &[&str] = &[
    "67e55044-10b1-426f-9247-bb680e5fe0c8",
    "67E55044-10B1-426F-9247-BB680E5FE0C8",
    "67e5504410b1426f9247bb680e5fe0c8",
    "{67e55044-10b1-426f-9247-bb680e5fe0c8}",
    "URN:UUID:67e55044-10b1-426f-9247-bb680e5fe0c8",
];

#[tokio::test]
async fn names_count_as_one_in_any_spelling() {
    let names: &[&[&str]] = &[
        &[
            "acme",
            "ACME",
            " acme\t",
            "\u{a0}Acme",
            "ａｃｍｅ",
            "ac\u{200b}me",
        ],
        &["josé", "jose\u{301}", "JOSÉ"],
        &["straße", "STRASSE"],
        &["jose"],
        UUIDS,
    ];
    assert_identities("", "tenant", names).await;
    assert_identities("", "account", names).await;
    assert_identities("attributes: { user: name }", "user", names).await;
    assert_identities("", "object", &[UUIDS, &["a"], &["A"]]).await;
    assert_identities(
        "attributes: { tenant: exact }",
        "tenant",
        &[
            &["cus_A"],
            &["cus_a"],
            &[" cus_a"],
            &UUIDS[..1],
            &UUIDS[1..2],
        ],
    )
    .await;
}

#[tokio::test]
async fn addresses_count_as_one_in_any_spelling() {
    let addresses: &[&[&str]] = &[
        &[
            "203.0.113.7",
            "203.0.113.7:4711",
            "::ffff:203.0.113.7",
            "::FFFF:CB00:7107",
            "[::ffff:203.0.113.7]:443",
            " 203.0.113.7 ",
            "64:ff9b::203.0.113.7",
            "64:ff9b:1::203.0.113.7",
            "2002:cb00:7107::1",
            "2002:cb00:7107:1::1",
            "2001:0:4136:e378:8000:63bf:34ff:8ef8",
        ],
        &[
            "64:ff9b::203.0.113.8",
            "2001:0:4136:e378:8000:63bf:34ff:8ef7",
            "203.0.113.8",
        ],
        &[
            "2001:db8::1",
            "2001:DB8:0:0:0:0:0:1",
            "[2001:db8::1]",
            "[2001:db8::1]:443",
            "2001:db8::1%eth0",
            "[2001:db8::1%25eth0]:443",
            "2001:db8::ffff:2",
        ],
        &["2001:db8:0:1::1"],
    ];
    assert_identities("", "remote_address", addresses).await;
    let wider = "attributes: { peer: { type: address, ipv4_prefix: 24, ipv6_prefix: 48 } }";
    assert_identities(
        wider,
        "peer",
        &[
            &["203.0.113.7", "203.0.113.200"],
            &["203.0.114.7"],
            &["2001:db8::1", "2001:db8:0:1::1"],
        ],
    )
    .await;
}

#[tokio::test]
async fn forwarded_for_is_believed_only_from_trusted_proxies() {
    let rig = Rig::in_memory(
        "trusted_proxies: [10.0.0.0/8]\nlimits: [{ name: api, per: remote_address, window: 99/h }]",
    )
    .await;
    let calls = [
        ("203.0.113.7", ""),
        ("203.0.113.7", "198.51.100.1"),
        ("10.0.0.1", "203.0.113.7"),
        ("10.0.0.1", "198.51.100.2,203.0.113.7:80,10.9.9.9"),
        ("10.0.0.1", "10.0.0.5,junk,203.0.113.7"),
    ];
    for (earlier, (peer, chain)) in calls.into_iter().enumerate() {
        assert_eq!(
            rig.check(&format!("remote_address={peer} forwarded_for={chain}"))
                .await
                .left("api"),
            98 - earlier as u64,
            "{chain}"
        );
    }
    rig.check("remote_address=10.0.0.1 forwarded_for=203.0.113.7,junk")
        .await;
    assert_eq!(
        rig.check("remote_address=10.0.0.1").await.left("api"),
        97,
        "nothing is believed past an unreadable entry"
    );
}

#[tokio::test]
async fn no_spelling_of_a_path_dodges_its_route() {
    let policy = "
        routes: [{ name: report, match: 'GET /v1/reports/{id}', cost: 10 }, { name: rest, match: '/{*rest}', cost: 20 }]
        limits: [{ name: each, per: id, routes: report, window: 1000/h }]";
    let rig = Rig::in_memory(policy).await;
    let paths = [
        "/v1/reports/q1",
        "/v1/reports/q1?x=/y",
        "/v1/reports/q1#top",
        "//v1///reports/q1",
        "/v1/reports/q1/",
        "/v1/./other/../reports/q1",
        "/../v1/%2e%2E/v1/reports/q1",
        "/v1/%72eports/%711",
        "/v1%2Freports%2fq1",
        "/v1\\reports\\q1",
        "/V1/Reports/Q1",
        "/v1;a=b/reports/q1;c",
        "https://api.example.com/v1/reports/q1",
    ];
    let calls = paths
        .map(|path| ("GET", path))
        .into_iter()
        .chain([("HEAD", paths[0]), ("get", paths[0])]);
    for (earlier, (method, path)) in calls.enumerate() {
        assert_eq!(
            rig.check(&format!("method={method} path={path}"))
                .await
                .left("each"),
            990 - 10 * earlier as u64,
            "{method} {path}"
        );
    }
    for path in [
        "/status/..%2Fv1/reports/q1",
        "/v1/reports/..",
        "/v1/reports/%2e%2e",
        "/v1/reports/;q1",
    ] {
        assert_eq!(
            rig.check(&format!("method=GET path={path}"))
                .await
                .refusal(),
            (429, "invalid", ""),
            "{path}"
        );
    }
}

fn keyed_policy() -> String {
    format!(
        "
        limits:
          - {{ name: hourly, per: tenant, window: 5/h }}
          - {{ name: per-key, per: api_key, window: 50/h }}
          - {{ name: anonymous, per: remote_address, unless: {{ api_key: {{ present: true }} }}, window: 2/h }}
        plans: {{ pro: {{ hourly: 9/h }} }}
        api_keys:
          - {{ digest: '{}', tenant: Acme, plan: pro }}
          - {{ digest: '{}', tenant: acme, revoked: true }}",
        KeyDigest::of(b"sk_first"),
        KeyDigest::of(b"sk_leaked"),
    )
}

#[tokio::test]
async fn keys_stand_for_their_tenant() {
    let rig = Rig::in_memory(&keyed_policy()).await;
    assert_eq!(rig.check("api_key=sk_first").await.left("hourly"), 8);
    let bearer = rig
        .next()
        .post(
            "/v1/check",
            json!({ "domain": "api", "attributes": { "api_key": "Bearer sk_first" } }),
        )
        .await;
    assert_eq!(bearer.left("hourly"), 7);
    assert_eq!(
        rig.check("api_key=sk_leaked").await.refusal(),
        (429, "blocked", "")
    );
    assert_eq!(
        rig.check("api_key=sk_first tenant=birch").await.refusal(),
        (429, "invalid", "")
    );

    let rotation = json!([
        { "digest": KeyDigest::of(b"sk_second"), "tenant": "ACME", "plan": "pro", "expires_in": "30min" },
        { "digest": KeyDigest::of(b"sk_first"), "tenant": "acme", "revoked": true },
    ]);
    rig.set("POST keys", rotation).await;
    let rotated = rig.check("api_key=sk_second").await;
    assert_eq!(
        (
            rotated.left("hourly"),
            rotated.left("per-key"),
            rig.passes(3, "api_key=sk_first").await
        ),
        (6, 47, 0)
    );
    rig.advance(HOUR);
    assert_eq!(
        rig.check("api_key=sk_second").await.refusal(),
        (429, "blocked", "")
    );
}

#[tokio::test]
async fn invented_keys_gain_nothing() {
    let rig = Rig::in_memory(&keyed_policy()).await;
    let mut passed = 0;
    for key in ["sk_a", "sk_b", "sk_c", "acme", ""] {
        passed += rig
            .passes(1, &format!("api_key={key} remote_address=203.0.113.7"))
            .await;
    }
    assert_eq!(passed, 2);
    rig.check("api_key=acme remote_address=203.0.113.8").await;
    assert_eq!(
        rig.check("api_key=sk_first").await.left("per-key"),
        49,
        "a tenant's name is not its key"
    );
}

#[tokio::test]
async fn an_invented_key_picks_no_tenant_by_its_path() {
    let rig = Rig::in_memory(&keyed_policy().replace(
        "limits:",
        "routes: [{ name: org, match: '/orgs/{tenant}', trusted_captures: tenant }]\n        limits:",
    ))
    .await;
    rig.check("api_key=invented path=/orgs/acme").await;
    assert_eq!(rig.check("api_key=sk_first").await.left("hourly"), 8);
    let removal = rig
        .next()
        .admin(
            &format!("DELETE keys/{}", KeyDigest::of(b"sk_first")),
            json!({}),
        )
        .await;
    assert_eq!(removal.status, 409, "a key in the file would go on working");
}

#[tokio::test]
async fn a_stranger_spends_no_tenants_quota_by_its_path_through_nginx() {
    let policy = format!(
        "domain: api
request_headers: {{ api_key: x-api-key }}
routes:
  - {{ name: projects, match: '/v1/orgs/{{tenant}}/projects' }}
  - {{ name: hooks, match: '/v1/hooks/{{tenant}}', trusted_captures: [tenant] }}
limits:
  - {{ name: monthly, per: tenant, quota: 1000/month }}
  - {{ name: anonymous, per: remote_address, unless: {{ tenant: {{ present: true }} }}, window: 3/h }}
api_keys: [{{ digest: '{}', tenant: acme }}]",
        KeyDigest::of(b"sk_acme")
    );
    let app = App::start().await;
    let weir = Weir::start(&policy, &[]);
    let port = free_port();
    let addresses = [
        ("listen 10000", format!("listen 127.0.0.1:{port}")),
        ("127.0.0.1:8080", format!("127.0.0.1:{}", weir.http)),
        ("127.0.0.1:8000", format!("127.0.0.1:{}", app.port)),
    ];
    let site = replaced(project_file("deploy/nginx/weir.conf"), &addresses);
    let _gateway = Process::start(|folder| nginx(folder, &site)).listening(port);
    let http = http_client();
    let get = |path: &str| http.get(format!("http://127.0.0.1:{port}{path}"));

    let mut passed = 0;
    for _ in 0..100 {
        let answer = Answer::to(get("/v1/orgs/acme/projects")).await;
        if answer.status == 200 {
            passed += 1;
        } else {
            assert_eq!(answer.refusal(), (429, "rate", "anonymous"));
        }
    }
    assert_eq!(passed, 3);

    let keyed = Answer::to(get("/v1/orgs/acme/projects").header("x-api-key", "sk_acme")).await;
    assert!(
        keyed
            .header("ratelimit")
            .unwrap()
            .starts_with(r#""monthly";r=999;"#)
    );
    let trusted = Answer::to(get("/v1/hooks/acme")).await;
    assert!(
        trusted
            .header("ratelimit")
            .unwrap()
            .starts_with(r#""monthly";r=998;"#)
    );
    assert!(
        weir.process
            .output()
            .contains("add `trusted_captures: [tenant]`")
    );
}

#[tokio::test]
async fn no_raw_key_login_or_address_is_kept_anywhere() {
    let redis = Redis::start_with(
        free_port(),
        &["--appendonly", "yes", "--appendfsync", "always"],
    );
    let limits = "limits:\n          - { name: logins, per: [account, remote_address], quota: 2/day, soft: 50%, outcome: { status: 401 } }";
    let weir = Weir::start(
        &whole(&keyed_policy().replace("limits:", limits)),
        &["--redis", &redis.url(), "--redis-timeout=5s", "--log=debug"],
    );
    let client = Client::of(&weir);
    client
        .admin(
            "POST keys",
            json!([{ "digest": KeyDigest::of(b"sk_runtime"), "tenant": "birch" }]),
        )
        .await;
    let mut seen = Vec::new();
    for key in ["sk_first", "sk_runtime", "sk_leaked", "sk_invented"].repeat(4) {
        seen.push(
            client
                .check(&format!(
                    "api_key={key} account=ivo@example.com remote_address=203.0.113.7"
                ))
                .await
                .text,
        );
    }
    seen.push(
        client
            .admin(
                "POST keys",
                json!([{ "digest": "sk_mistaken", "tenant": "birch" }]),
            )
            .await
            .text,
    );
    within(5, "events are logged", async || {
        weir.process.output().contains("quota_exhausted")
    })
    .await;
    let reset =
        json!({ "attributes": { "account": "ivo@example.com", "remote_address": "203.0.113.7" } });
    assert_eq!(client.admin("POST reset", reset).await.status, 200);

    // The append-only file has every key and value that was ever written.
    let files = std::fs::read_dir(redis.process.folder.path().join("appendonlydir")).unwrap();
    let written: String = files
        .map(|file| {
            String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).into_owned()
        })
        .collect();
    assert!(written.contains("birch") && written.contains("weir:1:"));
    seen.extend([written, weir.process.output(), client.metrics().await]);
    for raw in [
        "sk_first",
        "sk_runtime",
        "sk_leaked",
        "sk_invented",
        "sk_mistaken",
        "ivo@",
        "203.0.113",
    ] {
        assert_eq!(seen.iter().find(|text| text.contains(raw)), None, "{raw}");
    }
}
