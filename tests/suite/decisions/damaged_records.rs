//! A record in Redis that weir cannot read fails the calls that touch it, and no others.

use futures_util::future::join_all;

use crate::support::client::{Answer, Client};
use crate::support::process::Redis;
use crate::support::rig::{StoreKind, TestStore, replica, settings};

const SIZES: [&str; 5] = [
    "rate: 1000/h",
    "window: 1000/h",
    "window: 1000/h, style: weighted",
    "quota: 1000/month",
    "concurrent: 1000",
];

const CALLS_PER_TENANT: usize = 20;

#[derive(Clone, Copy, Debug)]
enum Damage {
    /// Only so many bytes are left.
    CutTo(usize),
    /// So many bytes are added.
    ExtendedBy(usize),
    /// Each of the record's three numbers is this one.
    Numbers(f64),
    FirstSliceCount(f64),
}

impl Damage {
    fn apply(self, redis: &Redis, key: &str) {
        let mut record: Vec<u8> = redis.run(&["GET", key]);
        match self {
            Self::CutTo(length) => record.truncate(length),
            Self::ExtendedBy(length) => record.extend(vec![b'x'; length]),
            Self::Numbers(number) => record[..24].copy_from_slice(&number.to_le_bytes().repeat(3)),
            Self::FirstSliceCount(count) => record[36..44].copy_from_slice(&count.to_le_bytes()),
        }
        let client = redis::Client::open(redis.url()).unwrap();
        let mut connection = client.get_connection().unwrap();
        redis::Cmd::set(key, record).exec(&mut connection).unwrap();
    }
}

fn counter_keys(redis: &Redis) -> Vec<String> {
    let mut keys: Vec<String> = redis.run(&["KEYS", "*"]);
    keys.retain(|key| !key.contains("{meta}"));
    keys
}

/// The ids of the connections to Redis, without the one that asks for them.
fn connections(redis: &Redis) -> Vec<String> {
    let list: String = redis.run(&["CLIENT", "LIST"]);
    let mut ids = Vec::new();
    for line in list.lines().filter(|line| !line.contains("cmd=client")) {
        ids.push(line.split(' ').next().unwrap().to_owned());
    }
    ids.sort();
    ids
}

/// Sends all of the calls at once, so that they share batches, and groups the answers by call.
async fn check_together<const N: usize>(client: &Client, calls: [&str; N]) -> [Vec<Answer>; N] {
    let mixed = calls.iter().cycle().take(N * CALLS_PER_TENANT);
    let answers = join_all(mixed.map(|call| client.check(call))).await;
    let mut grouped = [const { Vec::new() }; N];
    for (index, answer) in answers.into_iter().enumerate() {
        grouped[index % N].push(answer);
    }
    grouped
}

fn assert_counted_from_zero(answers: &[Answer], case: &str) {
    let mut remaining = Vec::new();
    for answer in answers {
        assert_eq!(answer.status, 200, "{case}: {answer:?}");
        remaining.push(answer.left("own"));
    }
    remaining.sort_unstable();
    assert_eq!(remaining, Vec::from_iter(980..1_000), "{case}");
}

async fn assert_only_its_own_calls_fail(damage: Damage) {
    for size in SIZES {
        let case = format!("{damage:?} in `{size}`");
        let policy = format!(
            "
            routes: [{{ name: open }}, {{ name: closed, on_failure: deny }}]
            limits: [{{ name: own, per: user, {size} }}]"
        );
        let store = TestStore::new(StoreKind::Redis);
        let redis = store.redis.as_ref().unwrap();
        let (_server, client) = replica(&policy, settings(store.backend())).await;
        let connections_before = connections(redis);

        assert!(client.check("user=damaged").await.passed());
        let keys = counter_keys(redis);
        assert_eq!(keys.len(), 1, "{case}");
        damage.apply(redis, &keys[0]);

        let calls = [
            "user=damaged route=closed",
            "user=sound route=closed",
            "user=damaged route=open",
        ];
        let [closed, sound, open] = check_together(&client, calls).await;
        assert_counted_from_zero(&sound, &case);
        for answer in &closed {
            assert_eq!(answer.refusal(), (503, "store_failure", ""), "{case}");
        }
        for answer in &open {
            assert_eq!(answer.status, 200, "{case}: {answer:?}");
            assert_eq!(answer.body["degraded"], true, "{case}");
        }

        let later = client.check("user=sound route=closed").await;
        assert_eq!(later.left("own"), 979, "{case}");
        assert_eq!(client.metric("weir_fallback_mode").await, 0.0, "{case}");
        assert_eq!(connections(redis), connections_before, "{case}");
    }
}

#[tokio::test]
async fn a_record_that_is_too_short() {
    for length in [0, 5, 27] {
        assert_only_its_own_calls_fail(Damage::CutTo(length)).await;
    }
}

#[tokio::test]
async fn a_record_that_is_too_long() {
    for length in [3, 16, 200] {
        assert_only_its_own_calls_fail(Damage::ExtendedBy(length)).await;
    }
}

#[tokio::test]
async fn a_record_with_numbers_that_no_meter_writes() {
    for number in [f64::NAN, f64::INFINITY, -5.0, 0.5, 1e300] {
        assert_only_its_own_calls_fail(Damage::Numbers(number)).await;
    }
}

/// Redis reads such a key as absent, and the next write replaces it.
#[tokio::test]
async fn a_key_that_holds_another_type_counts_from_zero() {
    for size in SIZES {
        let policy = format!("on_failure: deny\nlimits: [{{ name: own, per: user, {size} }}]");
        let store = TestStore::new(StoreKind::Redis);
        let redis = store.redis.as_ref().unwrap();
        let (_server, client) = replica(&policy, settings(store.backend())).await;
        assert!(client.check("user=damaged").await.passed());
        let key = &counter_keys(redis)[0];
        redis.run::<()>(&["DEL", key]);
        redis.run::<()>(&["RPUSH", key, "item"]);

        for answers in check_together(&client, ["user=damaged", "user=sound"]).await {
            assert_counted_from_zero(&answers, size);
        }
    }
}

#[tokio::test]
async fn a_log_with_damaged_slices_fails_only_its_own_calls() {
    for count in [f64::NAN, -3.0, 5_000.0] {
        let policy = "on_failure: deny\nlimits: [{ name: own, per: user, window: 1000/h }]";
        let store = TestStore::new(StoreKind::Redis);
        let redis = store.redis.as_ref().unwrap();
        let (_server, client) = replica(policy, settings(store.backend())).await;
        let connections_before = connections(redis);
        assert!(client.check("user=damaged").await.passed());
        Damage::FirstSliceCount(count).apply(redis, &counter_keys(redis)[0]);

        let [damaged, sound] = check_together(&client, ["user=damaged", "user=sound"]).await;
        assert!(damaged.iter().all(|answer| answer.status == 503), "{count}");
        assert_counted_from_zero(&sound, &count.to_string());
        assert_eq!(connections(redis), connections_before, "{count}");
    }
}
