//! Ways to reach Redis, and failover.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use tempfile::TempDir;
use weir::server::Backend;
use weir::store::{DEFAULT_MAX_KEYS, RedisBackend, RedisConfig};

use super::replica::{POLICY, passes, start, until_counting};
use crate::support::certificates::Authority;
use crate::support::client::Client;
use crate::support::fleet::{
    REDIS_PASSWORD, SENTINEL_PASSWORD, Sentinels, Wire, replicated, until_replicated,
};
use crate::support::process::{Redis, free_port, write};
use crate::support::rig::{replica, settings};
use crate::support::within;

async fn assert_counts(flags: &[&str]) {
    let (weir, client) = start(flags);
    assert_eq!(
        passes(&client, 9, "route=pay user=u").await,
        3,
        "{flags:?}: {}",
        weir.process.output()
    );
    assert_eq!(
        client
            .admin(
                "PUT tenants/t/overrides/hourly",
                serde_json::json!({ "value": "1/h" })
            )
            .await
            .status,
        204
    );
    assert_eq!(
        passes(&client, 9, "route=pay tenant=t billed=true").await,
        1
    );
    within(5, "usage is exported", async || {
        client
            .admin("GET usage", serde_json::Value::Null)
            .await
            .body[0]["used"]
            == 1
    })
    .await;
}

#[tokio::test]
async fn redis_8_and_valkey_serve() {
    for program in ["redis-server-8", "valkey-server"] {
        assert_counts(&[
            "--redis",
            &Redis::start_program(program, free_port(), &[]).url(),
        ])
        .await;
    }
}

#[tokio::test]
async fn a_unix_socket_and_a_database_number() {
    let folder = TempDir::new().unwrap();
    let socket = folder.path().join("redis.sock").display().to_string();
    let redis = Redis::start_with(free_port(), &["--unixsocket", &socket]);
    assert_counts(&["--redis", &format!("unix://{socket}")]).await;
    assert_counts(&["--redis", &format!("{}/3", redis.url())]).await;
}

#[tokio::test]
async fn the_documented_acl_user_is_enough_and_its_password_is_never_logged() {
    let redis = Redis::start();
    let folder = TempDir::new().unwrap();
    let docs = crate::support::project_file("docs/redis.md");
    let rule = docs
        .lines()
        .find(|line| line.starts_with("ACL SETUSER"))
        .unwrap()
        .replace("PASSWORD", "s3cret/@:");
    redis.run::<()>(&rule.split(' ').collect::<Vec<_>>());
    let url = format!("redis://weir@127.0.0.1:{}", redis.port);
    let file = write(folder.path(), "password", "s3cret/@:\n");
    let flags = [
        "--redis",
        &url,
        "--redis-password-file",
        file.to_str().unwrap(),
        "--log=debug",
    ];
    assert_counts(&flags).await;
    let (_sharing, client) = start(&flags);
    within(5, "the console's figures are shared", async || {
        client.check("tenant=t").await;
        !redis.run::<Vec<String>>(&["KEYS", "*activity*"]).is_empty()
    })
    .await;
    assert_eq!(redis.run::<Vec<redis::Value>>(&["ACL", "LOG"]), []);

    write(folder.path(), "password", "s3cret, but the wrong one");
    let (weir, client) = start(&flags);
    let state = client.get("/readyz").await.text;
    assert!(
        state.contains("without Redis")
            && !format!("{state}{}", weir.process.output()).contains("s3cret"),
        "{state}"
    );
    write(folder.path(), "password", "s3cret/@:");
    until_counting(&client).await;
}

#[tokio::test]
async fn tls_with_a_private_authority_and_client_certificates() {
    let authority = Authority::new();
    let port = free_port().to_string();
    let [server, server_key] = authority.issue("redis");
    let [own, own_key] = authority.issue("weir");
    let tls = [
        "--tls-port",
        &port,
        "--tls-cert-file",
        &server,
        "--tls-key-file",
        &server_key,
        "--tls-ca-cert-file",
        &authority.certificate,
    ];
    let _redis = Redis::start_with(free_port(), &tls);
    let url = format!("rediss://127.0.0.1:{port}");
    assert_counts(&[
        "--redis",
        &url,
        "--redis-ca",
        &authority.certificate,
        "--redis-cert",
        &own,
        "--redis-key",
        &own_key,
    ])
    .await;

    let stranger = Authority::new();
    let no_identity = ["--redis", &url, "--redis-ca", &authority.certificate];
    let wrong_authority = [
        "--redis",
        &url,
        "--redis-ca",
        &stranger.certificate,
        "--redis-cert",
        &own,
        "--redis-key",
        &own_key,
    ];
    for flags in [&no_identity[..], &wrong_authority] {
        let (_weir, client) = start(flags);
        assert_eq!(passes(&client, 1, "route=pay user=other").await, 0);
    }
}

async fn assert_six_more_pass(client: &Client, new_primary: &Redis) {
    // Until every worker has moved, some calls still fail or reach the old primary.
    let clients = || new_primary.run::<String>(&["CLIENT", "LIST"]);
    let has_moved = async || {
        clients()
            .lines()
            .filter(|line| {
                !line.contains("sentinel")
                    && (line.contains("cmd=eval") || line.contains("cmd=info"))
            })
            .count()
            >= 2
    };
    within(5, "weir finds the new primary", has_moved).await;
    until_counting(client).await;
    assert_eq!(passes(client, 12, "route=pay member=m").await, 6);
}

#[tokio::test]
async fn a_promoted_replica_is_found_at_the_same_address() {
    let [old, new] = replicated(&[]).await;
    let wire = Wire::to(old.port).await;
    let (_weir, client) = start(&[
        "--redis",
        &format!("redis://:{REDIS_PASSWORD}@127.0.0.1:{}", wire.port),
        "--workers=1",
    ]);
    assert_eq!(passes(&client, 4, "route=pay member=m").await, 4);
    until_replicated(&old).await;
    new.run::<()>(&["REPLICAOF", "NO", "ONE"]);
    wire.point_at(new.port);
    old.run::<()>(&["REPLICAOF", "127.0.0.1", &new.port.to_string()]);
    assert_six_more_pass(&client, &new).await;
}

#[tokio::test]
async fn sentinels_are_followed_and_no_password_is_logged() {
    let mut fleet = Sentinels::start(&[]).await;
    let flags = fleet
        .flags()
        .into_iter()
        .chain(["--log=debug".into(), "--workers=1".into()]);
    let (weir, client) = start(&flags.collect::<Vec<_>>());
    assert_eq!(passes(&client, 4, "route=pay member=m").await, 4);
    until_replicated(&fleet.nodes[0]).await;
    // The old primary goes on taking writes for a while, and weir's first sentinel is gone.
    fleet.sentinels[0].process.kill();
    fleet.fail_over().await;
    assert_six_more_pass(&client, &fleet.nodes[1]).await;
    assert!(
        fleet.nodes[1]
            .run::<String>(&["INFO", "commandstats"])
            .contains("cmdstat_mget")
    );
    assert!(
        [REDIS_PASSWORD, SENTINEL_PASSWORD]
            .iter()
            .all(|password| !weir.process.output().contains(password))
    );
}

#[tokio::test]
async fn a_changed_dns_answer_is_followed() {
    let old = Redis::start();
    let _new = Redis::start_at("127.0.0.2", old.port);
    let answer = Arc::new(Mutex::new(IpAddr::from([127, 0, 0, 1])));
    let mut config = RedisConfig::new(
        &format!("redis://redis.test:{}", old.port),
        DEFAULT_MAX_KEYS,
    )
    .unwrap();
    let dns = answer.clone();
    config.timeout = std::time::Duration::from_secs(5);
    let mut redis = RedisBackend::new(config).unwrap();
    redis.resolver = Some(Arc::new(move |_| vec![*dns.lock().unwrap()]));
    let (_server, client) = replica(POLICY, settings(Backend::Redis(Box::new(redis)))).await;
    assert_eq!(passes(&client, 9, "route=pay user=u").await, 3);

    // The old server stays up and writable. The new one is empty, which shows who is asked.
    *answer.lock().unwrap() = IpAddr::from([127, 0, 0, 2]);
    within(5, "the new server counts", async || {
        let answer = client.check("route=pay user=u").await;
        assert_ne!(answer.status, 503, "no call fails during the move");
        answer.passed()
    })
    .await;
}
