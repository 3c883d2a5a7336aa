//! Seeded mutations of good input, through every parser of weir's own. None may panic.
//! `WEIR_TEST_MUTATIONS` sets how many each test tries.

use std::sync::Arc;

use fastrand::Rng;
use weir::engine::{Intent, MaxWait, Request};
use weir::limiter::{Limiter, Replica};
use weir::policy::{Overrides, Policy};
use weir::store::RedisConfig;
use weir::time::DAY;

use crate::support::project_file;
use crate::support::rig::{StoreKind, TestStore};

const PIECES: &[&str] = &[
    "0",
    "1",
    "-1",
    "999999999999999",
    "18446744073709551615",
    "1e309",
    "0.0001",
    "NaN",
    "unlimited",
    "%",
    "100%",
    "1000000%",
    "/",
    "//",
    "ms",
    "3660d",
    "/month",
    "/year",
    "{",
    "}",
    "{*",
    "[",
    "]",
    "*",
    ",",
    ":",
    "::",
    "@",
    "..",
    "%2F",
    "%2e",
    "%ff",
    "\\",
    ";",
    "?",
    " ",
    "\n",
    "\0",
    "é",
    "ﬃ",
    "\u{200b}",
    "null",
    "true",
    "&a ",
    "*a",
    "<<: ",
    "---\n",
    "!x ",
    "burst: 1, ",
    "max_delay: 3660d, ",
    "fair: tenant, ",
    "block_for: 1s, ",
    "overage: 1, ",
    "counts: cost, ",
];

fn mutated(text: &str, random: &mut Rng) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    for _ in 0..random.usize(..4) {
        let start = random.usize(..=bytes.len());
        let word = bytes[start..]
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric())
            .count();
        let end =
            start + [0, word, random.usize(..=(bytes.len() - start).min(12))][random.usize(..3)];
        let piece = match random.u8(..8) {
            0 => vec![random.u8(..)],
            1 => text.as_bytes()[random.usize(..=text.len())..]
                .iter()
                .take(random.usize(..40))
                .copied()
                .collect(),
            _ => PIECES[random.usize(..PIECES.len())].into(),
        };
        bytes.splice(start..end, piece);
    }
    bytes
}

fn mutations() -> std::ops::Range<u64> {
    0..std::env::var("WEIR_TEST_MUTATIONS").map_or(3_000, |count| count.parse().unwrap())
}

const ATTRIBUTES: &[(&str, &str)] = &[
    ("tenant", "67e55044-10b1-426f-9247-bb680e5fe0c8"),
    ("user", "José"),
    ("account", "ivo"),
    ("method", "POST"),
    ("path", "/v1/payments/p1?x=1"),
    ("path", "/v1/chat"),
    ("path", "/v1/messages"),
    ("path", "/v1/exports"),
    ("remote_address", "[2001:db8::1%eth0]:443"),
    ("forwarded_for", "203.0.113.7, 10.0.0.1"),
    ("api_key", "Bearer sk"),
    ("cost", "5"),
    ("tokens", "400"),
    ("status", "401"),
    ("plan", "pro"),
    ("model", "m"),
    ("mode", "live"),
];

/// A policy that loads must also decide, and each ticket must finish.
#[tokio::test]
async fn policies_calls_and_tickets() {
    let files = [
        "example",
        "login",
        "schemes/stripe",
        "schemes/model-api",
        "schemes/cloudflare",
    ]
    .map(|name| project_file(&format!("config/{name}.yaml")));
    let files = files.map(|file| {
        file.lines()
            .filter(|line| !line.trim_start().starts_with('#'))
            .collect::<Vec<_>>()
            .join("\n")
    });
    let (store, replica, mut loaded) = (
        TestStore::new(StoreKind::Memory),
        Arc::new(Replica::new(0).unwrap()),
        0,
    );
    let start = store.clock.now();
    for seed in mutations() {
        let mut random = Rng::with_seed(seed);
        let Ok(policy) = Policy::parse(&String::from_utf8_lossy(&mutated(
            &files[seed as usize % files.len()],
            &mut random,
        ))) else {
            continue;
        };
        let domain = policy.domains().next().unwrap().name.clone();
        let limiter = Limiter::new(
            Arc::new(policy),
            store.backend().open().await,
            replica.clone(),
        );
        loaded += 1;
        for _ in 0..8 {
            store.clock.set(start + random.u64(..400 * DAY));
            let mut entries: Vec<_> = ATTRIBUTES
                .iter()
                .map(|(key, value)| {
                    (
                        *key,
                        if random.u8(..4) == 0 {
                            mutated(value, &mut random)
                        } else {
                            value.as_bytes().into()
                        },
                    )
                })
                .collect();
            random.shuffle(&mut entries);
            entries.truncate(12);
            entries.sort_by_key(|(key, _)| *key);
            entries.dedup_by_key(|(key, _)| *key);
            let mut request =
                Request::with(&domain, entries.iter().map(|(key, value)| (*key, value)));
            (request.hits, request.max_wait) = (
                [1, 1, 0, u64::MAX][random.usize(..4)],
                MaxWait::Queues(random.u64(..)),
            );
            if let Some(ticket) = limiter.check(&request, None).await.ticket {
                let altered = mutated(&ticket, &mut random);
                assert_eq!(
                    limiter.renew(&altered, None).await.is_ok(),
                    altered.trim_ascii() == ticket.as_bytes(),
                    "seed {seed}"
                );
                let _ = limiter.finish(ticket.as_bytes(), &request, None).await;
            }
            request.intent = [Intent::Charge, Intent::Refund][random.usize(..2)];
            let _ = limiter.amend(&request, None).await;
        }
        limiter.sync().await;
    }
    assert!(
        loaded > mutations().end / 5,
        "only {loaded} policies loaded"
    );
}

#[test]
fn urls_and_stored_settings() {
    let urls = [
        "rediss+sentinel://user:hunter2@one:26379,[::1]/main/2",
        "redis://:hunter2@one:1,two:2",
        "unix:///run/redis.sock?pass=hunter2",
    ];
    let setting = (
        r#"{"override":["api","acme","rate"]}"#,
        r#"{"value":{"rate":"1,000 / 5min","burst":7},"expires_at":"2028-01-20T12:00:00Z"}"#,
    );
    let mut read = 0;
    for seed in mutations() {
        let mut random = Rng::with_seed(seed);
        let mut text =
            |good: &str| String::from_utf8_lossy(&mutated(good, &mut random)).into_owned();
        if let Err(error) = RedisConfig::new(&text(urls[seed as usize % urls.len()]), 1) {
            assert!(
                !error.to_string().contains("hunter2"),
                "seed {seed}: {error}"
            );
        }
        read += u64::from(
            Overrides::default()
                .apply(&text(setting.0), Some(&text(setting.1)))
                .is_ok(),
        );
    }
    assert!(
        read > mutations().end / 50,
        "only {read} settings were read"
    );
}
