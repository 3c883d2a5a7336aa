//! Seeded mutations of good input, through every parser of weir's own. None may panic, and what is
//! accepted must work. `WEIR_TEST_MUTATIONS` sets how many each test tries.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use weir::engine::{Intent, MaxWait, Request};
use weir::limiter::{Failure, Limiter, Replica};
use weir::policy::{Overrides, Policy};
use weir::store::RedisConfig;
use weir::time::DAY;

use crate::support::project_file;
use crate::support::rig::{StoreKind, TestStore};

/// Text that is likely to mean something to one of the parsers.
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

/// The text with up to three of its parts replaced.
fn mutated(text: &str, random: &mut Rng) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    for _ in 0..random.usize(..4) {
        let start = random.usize(..=bytes.len());
        let end = start + length_to_replace(&bytes[start..], random);
        bytes.splice(start..end, replacement(text, random));
    }
    bytes
}

/// Nothing, the rest of a word, or a few bytes.
fn length_to_replace(rest: &[u8], random: &mut Rng) -> usize {
    match random.u8(..3) {
        0 => 0,
        1 => rest
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric())
            .count(),
        _ => random.usize(..=rest.len().min(12)),
    }
}

/// Any byte, another part of the text, or most often one of the pieces.
fn replacement(text: &str, random: &mut Rng) -> Vec<u8> {
    match random.u8(..8) {
        0 => vec![random.u8(..)],
        1 => {
            let start = random.usize(..=text.len());
            let end = text.len().min(start + random.usize(..40));
            text.as_bytes()[start..end].to_vec()
        }
        _ => PIECES[random.usize(..PIECES.len())].into(),
    }
}

fn mutated_text(text: &str, random: &mut Rng) -> String {
    String::from_utf8_lossy(&mutated(text, random)).into_owned()
}

fn mutation_count() -> u64 {
    match std::env::var("WEIR_TEST_MUTATIONS") {
        Ok(count) => count.parse().unwrap(),
        Err(_) => 3_000,
    }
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

/// Up to twelve of the attributes, of which about a quarter are mutated.
fn random_attributes(random: &mut Rng) -> BTreeMap<&'static str, Vec<u8>> {
    let mut attributes = BTreeMap::new();
    for (key, value) in random.choose_multiple(ATTRIBUTES.iter(), 12) {
        if random.u8(..4) == 0 {
            attributes.insert(*key, mutated(value, random));
        } else {
            attributes.insert(*key, value.as_bytes().to_vec());
        }
    }
    attributes
}

/// A shipped policy without its comments, where a mutation would be wasted.
fn shipped_policy(name: &str) -> String {
    let file = project_file(&format!("config/{name}.yaml"));
    let mut lines: Vec<&str> = file.lines().collect();
    lines.retain(|line| !line.trim_start().starts_with('#'));
    lines.join("\n")
}

/// Only the ticket itself opens, and it finishes once, whatever the finish reports.
async fn assert_finishes_once(limiter: &Limiter, ticket: &str, random: &mut Rng, seed: u64) {
    let altered = mutated(ticket, random);
    let renewal = limiter.renew(&altered, None).await;
    if altered.trim_ascii() == ticket.as_bytes() {
        assert_eq!(renewal, Ok(()), "seed {seed}");
    } else {
        assert_eq!(renewal, Err(Failure::Forged), "seed {seed}");
    }

    let attributes = random_attributes(random);
    let report = Request::with("", attributes.iter().map(|(key, value)| (*key, value)));
    for is_repeated in [false, true] {
        let finish = limiter.finish(ticket.as_bytes(), &report, None).await;
        let repeated = finish.map(|finished| finished.repeated);
        assert_eq!(repeated, Ok(is_repeated), "seed {seed}");
    }
    let renewal = limiter.renew(ticket.as_bytes(), None).await;
    assert_eq!(renewal, Err(Failure::Closed), "seed {seed}");
}

/// Checks a random call, finishes it, and then charges or refunds it. Says whether it had a ticket.
async fn try_a_call(limiter: &Limiter, domain: &str, random: &mut Rng, seed: u64) -> bool {
    let attributes = random_attributes(random);
    let mut request = Request::with(domain, attributes.iter().map(|(key, value)| (*key, value)));
    request.hits = random.choice([1, 1, 0, u64::MAX]).unwrap();
    request.max_wait = MaxWait::Queues(random.u64(..));

    let decision = limiter.check(&request, None).await;
    assert!(!decision.degraded, "seed {seed}");
    if let Some(ticket) = &decision.ticket {
        assert!(decision.is_allowed(), "seed {seed}");
        assert_finishes_once(limiter, ticket, random, seed).await;
    }

    request.intent = random.choice([Intent::Charge, Intent::Refund]).unwrap();
    let amended = limiter.amend(&request, None).await;
    assert!(
        matches!(amended, Ok(_) | Err(Failure::Invalid(_))),
        "seed {seed}: {amended:?}"
    );
    decision.ticket.is_some()
}

#[tokio::test]
async fn a_policy_that_loads_decides_and_its_tickets_finish() {
    let names = [
        "example",
        "login",
        "schemes/stripe",
        "schemes/model-api",
        "schemes/cloudflare",
    ];
    let files = names.map(shipped_policy);
    let store = TestStore::new(StoreKind::Memory);
    let replica = Arc::new(Replica::new(0).unwrap());
    let start = store.clock.now();
    let mut policies = 0;
    let mut tickets = 0;
    for seed in 0..mutation_count() {
        let mut random = Rng::with_seed(seed);
        let text = mutated_text(&files[seed as usize % files.len()], &mut random);
        let Ok(policy) = Policy::parse(&text) else {
            continue;
        };
        policies += 1;
        let domain = policy.domains().next().unwrap().name.clone();
        let limiter = Limiter::new(
            Arc::new(policy),
            store.backend().open().await,
            replica.clone(),
        );
        for _ in 0..8 {
            store.clock.set(start + random.u64(..400 * DAY));
            tickets += u64::from(try_a_call(&limiter, &domain, &mut random, seed).await);
        }
        limiter.sync().await;
    }
    assert!(
        policies > mutation_count() / 5,
        "only {policies} policies loaded"
    );
    assert!(tickets > policies, "only {tickets} tickets were finished");
}

#[test]
fn a_bad_url_never_shows_its_password() {
    let urls = [
        "rediss+sentinel://user:hunter2@one:26379,[::1]/main/2",
        "redis://:hunter2@one:1,two:2",
        "unix:///run/redis.sock?pass=hunter2",
    ];
    for seed in 0..mutation_count() {
        let mut random = Rng::with_seed(seed);
        let url = mutated_text(urls[seed as usize % urls.len()], &mut random);
        if let Err(error) = RedisConfig::new(&url, 1) {
            assert!(
                !error.to_string().contains("hunter2"),
                "seed {seed}: {error}"
            );
        }
    }
}

#[test]
fn a_stored_setting_is_read_or_refused() {
    let good_name = r#"{"override":["api","acme","rate"]}"#;
    let good_value =
        r#"{"value":{"rate":"1,000 / 5min","burst":7},"expires_at":"2028-01-20T12:00:00Z"}"#;
    let mut read = 0;
    for seed in 0..mutation_count() {
        let mut random = Rng::with_seed(seed);
        let name = mutated_text(good_name, &mut random);
        let value = mutated_text(good_value, &mut random);
        if Overrides::default().apply(&name, Some(&value)).is_ok() {
            read += 1;
        }
    }
    assert!(
        read > mutation_count() / 50,
        "only {read} settings were read"
    );
}
