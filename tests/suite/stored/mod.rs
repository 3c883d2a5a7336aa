//! Stores that were written in format 1 open whole. The recordings never change: a new format
//! adds its own beside them, made by running these tests with `WEIR_TEST_RECORD` set to a folder.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::TempDir;
use weir::policy::KeyDigest;
use weir::server::Backend;
use weir::store::{DEFAULT_MAX_KEYS, MemoryStore};
use weir::time::{Clock, MINUTE};

use crate::support::client::Client;
use crate::support::process::{Redis, write};
use crate::support::rig::{NOON, StoreKind, TestStore, replica, settings, time};

const POLICY: &str = "
    limits:
      - { name: monthly, per: tenant, quota: 100/month, overage: unlimited }
      - { name: rolling, per: tenant, quota: 1000/30d }
      - { name: bucket, per: tenant, rate: 1/day, burst: 1000 }
      - { name: fixed, per: tenant, window: 1000/30d, style: fixed }
      - { name: tokens, per: [tenant, user], window: 1000/h, counts: tokens }
    plans: { pro: { rolling: 2000/30d } }";

/// Returns a ticket that is still open.
async fn fill(backend: Backend, clock: &Clock) -> String {
    clock.set(time("2027-12-31T12:00:00"));
    let (server, client) = replica(POLICY, settings(backend)).await;
    client.check("tenant=acme cost=130").await;
    clock.set(time(NOON));
    client
        .admin(
            "PUT tenants/acme/plan",
            json!({ "plan": "pro", "time_zone": "Europe/Berlin", "billing_day": 1 }),
        )
        .await;
    client
        .admin(
            "PUT tenants/acme/overrides/monthly",
            json!({ "value": "500/month", "expires_in": "10d" }),
        )
        .await;
    client
        .admin(
            "POST keys",
            json!([{ "digest": KeyDigest::of(b"sk_acme"), "tenant": "acme" }]),
        )
        .await;
    let ticket = client
        .check("api_key=sk_acme cost=40 user=una tokens=400")
        .await
        .ticket()
        .to_owned();
    server.stop().await;
    ticket
}

async fn assert_whole(client: &Client, ticket: &str) {
    let standing = client.check("api_key=sk_acme user=una tokens=0").await;
    let left =
        ["monthly", "rolling", "bucket", "fixed", "tokens"].map(|limit| standing.left(limit));
    assert_eq!(left, [459, 1829, 839, 829, 600]);
    assert_eq!(
        client
            .post(
                "/v1/finish",
                json!({ "ticket": ticket, "attributes": { "tokens": 100 } })
            )
            .await
            .left("tokens"),
        900
    );
    let last = &client
        .admin("GET usage?period=last", Value::Null)
        .await
        .body[0];
    assert_eq!(
        (
            &last["tenant"],
            &last["used"],
            &last["overage"],
            &last["end"]
        ),
        (
            &json!("acme"),
            &json!(130),
            &json!(30),
            &json!("2027-12-31T23:00:00Z")
        )
    );
    assert_eq!(
        client.admin("GET tenants/acme", Value::Null).await.body["overrides"]["monthly"]["expires_at"],
        "2028-01-20T12:00:00Z"
    );
}

fn record(name: &str, text: &str) {
    if let Some(folder) = std::env::var_os("WEIR_TEST_RECORD") {
        write(Path::new(&folder), name, text);
    }
}

/// The commands that would write it all again, one on each line. A string's value is in hex.
fn dump(redis: &Redis) -> String {
    let mut keys: Vec<String> = redis.run(&["KEYS", "*"]);
    keys.retain(|key| !key.ends_with("replicas"));
    keys.sort();
    let mut commands = String::new();
    for key in keys {
        commands += &format!("{}\n", json!(command_to_write(redis, &key)));
    }
    commands
}

fn command_to_write(redis: &Redis, key: &str) -> Vec<String> {
    let mut values = Vec::new();
    let verb = match &*redis.run::<String>(&["TYPE", key]) {
        "string" => {
            values.push(hex::encode(redis.run::<Vec<u8>>(&["GET", key])));
            "SET"
        }
        "hash" => {
            values = redis.run(&["HGETALL", key]);
            "HSET"
        }
        _ => {
            let members: Vec<(String, String)> =
                redis.run(&["ZRANGE", key, "0", "-1", "WITHSCORES"]);
            for (name, score) in members {
                values.extend([score, name]);
            }
            "ZADD"
        }
    };
    [vec![verb.into(), key.into()], values].concat()
}

/// Runs the commands that `dump` wrote.
fn restore(redis: &Redis, commands: &str) {
    let client = redis::Client::open(redis.url()).unwrap();
    let mut connection = client.get_connection().unwrap();
    for line in commands.lines() {
        let words: Vec<String> = serde_json::from_str(line).unwrap();
        let mut command = redis::Cmd::new();
        match &words[..] {
            [set, key, value] if set == "SET" => {
                command.arg(set).arg(key).arg(hex::decode(value).unwrap())
            }
            _ => command.arg(&words),
        };
        command.exec(&mut connection).unwrap();
    }
}

#[tokio::test]
async fn redis() {
    let fresh = TestStore::new(StoreKind::Redis);
    let ticket = fill(fresh.backend(), &fresh.clock).await;
    let written = format!("{ticket}\n{}", dump(fresh.redis.as_ref().unwrap()));
    record("redis.txt", &written);

    for recording in [&written, include_str!("format-1/redis.txt")] {
        let store = TestStore::new(StoreKind::Redis);
        let (ticket, commands) = recording.split_once('\n').unwrap();
        restore(store.redis.as_ref().unwrap(), commands);
        store.clock.advance(MINUTE);
        let (_server, client) = replica(POLICY, settings(store.backend())).await;
        assert_whole(&client, ticket).await;
    }
}

#[tokio::test]
async fn state_file() {
    let folder = TempDir::new().unwrap();
    let clock = Clock::manual(time(NOON));
    let open = |path: &Path| {
        Backend::Memory(Arc::new(
            MemoryStore::with_state_file(path, None, clock.clone(), DEFAULT_MAX_KEYS).unwrap(),
        ))
    };
    let path = folder.path().join("fresh");
    let written = format!(
        "{}\n{}",
        fill(open(&path), &clock).await,
        std::fs::read_to_string(&path).unwrap()
    );
    record("state.txt", &written);

    for (name, recording) in [
        ("again", &*written),
        ("recorded", include_str!("format-1/state.txt")),
    ] {
        let (ticket, state) = recording.split_once('\n').unwrap();
        clock.advance(MINUTE);
        let (_server, client) =
            replica(POLICY, settings(open(&write(folder.path(), name, state)))).await;
        assert_whole(&client, ticket).await;
    }
}
