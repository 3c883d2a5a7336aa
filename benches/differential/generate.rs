//! Random configs and calls. They keep clear of the faults that docs/switching.md lists.

use fastrand::Rng;
use serde_json::{Value, json};
use weir::proto::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use weir::proto::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::{
    Entry, RateLimitOverride,
};
use weir::proto::envoy::service::ratelimit::v3::RateLimitRequest;

const KEYS: [&str; 4] = ["user", "PATH", "x-api/version", "ip"];
const WRITTEN_VALUES: [&str; 12] = [
    "", "", "", "a", "ab", "222", "yes", "10.0.0.1", "a*", "*", "*b*c", "a*a",
];
const SENT_VALUES: [&str; 12] = [
    "", "a", "ab", "aa", "abc", "bxc", "222", "yes", "10.0.0.1", "é:|", "a*", "z.z",
];
const UNITS: [&str; 8] = [
    "second", "minute", "MINUTE", "Hour", "day", "week", "month", "year",
];
const NAMES: [&str; 3] = ["first", "second", "third"];

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

pub fn variables(random: &mut Rng) -> Vec<(&'static str, &'static str)> {
    let chances = [
        ("SHADOW_MODE", "true", 15),
        ("QUOTA_MODE", "true", 15),
        ("LIMIT_RESPONSE_HEADERS_ENABLED", "true", 70),
        ("LIMIT_REMAINING_HEADER", "X-Left", 30),
        ("RESPONSE_DYNAMIC_METADATA", "true", 60),
        ("NEAR_LIMIT_RATIO", "0.55", 30),
        ("STATS_FLUSH_INTERVAL", "100ms", 100),
    ];
    chances
        .into_iter()
        .filter(|(.., percent)| random.u8(..100) < *percent)
        .map(|(name, value, _)| (name, value))
        .collect()
}

pub struct Config {
    pub domain: String,
    pub text: String,
    tree: Vec<Value>,
}

impl Config {
    pub fn new(domain: String, random: &mut Rng) -> Self {
        let with_metadata = random.bool();
        let tree = nodes(random, 0, with_metadata);
        Self {
            text: yaml_serde::to_string(&json!({ "domain": domain, "descriptors": tree })).unwrap(),
            domain,
            tree,
        }
    }

    pub fn call(&self, random: &mut Rng) -> RateLimitRequest {
        let domain = match random.u8(..100) {
            0 => "",
            1 => "unknown",
            _ => &self.domain,
        };
        let count = if random.u8(..100) == 0 {
            0
        } else {
            random.usize(1..5)
        };
        let descriptors = (0..count).map(|_| self.descriptor(random)).collect();
        RateLimitRequest {
            domain: domain.to_owned().into(),
            descriptors,
            hits_addend: pick(random, &[0, 0, 0, 1, 2, 5]),
        }
    }

    /// A descriptor that mostly follows the tree, and sometimes leaves it or brings its own limit.
    fn descriptor(&self, random: &mut Rng) -> RateLimitDescriptor {
        let entry = |key: &str, value: &str| Entry {
            key: key.to_owned().into(),
            value: value.to_owned().into(),
        };
        let hits_addend = (random.u8(..4) == 0).then(|| pick(random, &[0, 0, 1, 3, 40]));
        let mut descriptor = RateLimitDescriptor {
            hits_addend,
            ..RateLimitDescriptor::default()
        };
        if random.u8(..15) == 0 {
            let unit = random.i32(1..=6);
            descriptor.entries.push(entry("own", &unit.to_string()));
            descriptor.limit = Some(RateLimitOverride {
                requests_per_unit: random.u32(..20),
                unit,
                unit_multiplier: None,
            });
            return descriptor;
        }
        let mut level = &self.tree[..];
        loop {
            let percent_going_on = if descriptor.entries.is_empty() {
                98
            } else if level.is_empty() {
                5
            } else {
                65
            };
            if random.u8(..100) >= percent_going_on {
                break;
            }
            let node = if !level.is_empty() && random.u8(..20) > 0 {
                &level[random.usize(..level.len())]
            } else {
                &Value::Null
            };
            let value = node["value"]
                .as_str()
                .filter(|_| random.bool())
                .unwrap_or_else(|| pick(random, &SENT_VALUES));
            descriptor.entries.push(entry(
                node["key"].as_str().unwrap_or_else(|| pick(random, &KEYS)),
                value,
            ));
            level = node["descriptors"].as_array().map_or(&[], Vec::as_slice);
        }
        descriptor
    }
}

fn nodes(random: &mut Rng, depth: usize, with_metadata: bool) -> Vec<Value> {
    let mut nodes: Vec<Value> = Vec::new();
    let sizes = match depth {
        0 => 2..8,
        1 => 0..4,
        2 => 0..3,
        _ => 0..1,
    };
    for _ in 0..random.usize(sizes) {
        let key = pick(random, &KEYS);
        let value = pick(random, &WRITTEN_VALUES);
        if nodes
            .iter()
            .any(|node| node["key"] == key && node["value"] == value)
        {
            continue;
        }
        let mut chance = |percent: u8| random.u8(..100) < percent;
        let mut node = json!({
            "key": key,
            "value": value,
            "shadow_mode": chance(15),
            "quota_mode": chance(20),
            "share_threshold": value.contains('*') && chance(50),
            "detailed_metric": !with_metadata && chance(25),
            "value_to_metric": !with_metadata && chance(25),
        });
        if with_metadata && random.bool() {
            node["metadata"] = json!({ pick(random, &NAMES): { "number": random.u8(..), "list": [1.5, "x"] }, "tier": key });
        }
        node["rate_limit"] = if random.u8(..5) == 0 {
            Value::Null
        } else {
            limit(random)
        };
        node["descriptors"] = self::nodes(random, depth + 1, with_metadata).into();
        nodes.push(node);
    }
    nodes
}

fn limit(random: &mut Rng) -> Value {
    let name = pick(random, &["", "", "first", "second", "third"]);
    let replaced = NAMES
        .into_iter()
        .filter(|other| *other != name && random.u8(..10) == 0)
        .map(|other| json!({ "name": other }));
    let mut limit = json!({ "name": name, "replaces": replaced.collect::<Vec<_>>(), "unlimited": random.u8(..10) == 0 });
    if limit["unlimited"] == false {
        limit["unit"] = pick(random, &UNITS).into();
        limit["requests_per_unit"] =
            pick(random, &[0, 1, 3, 5, 10, 10, 25, 60, 100_000_000, u32::MAX]).into();
    }
    limit
}

pub fn json(call: &RateLimitRequest) -> Value {
    let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
    let descriptors = call.descriptors.iter().map(|descriptor| {
        json!({
            "entries": descriptor.entries.iter().map(|entry| json!({ "key": text(&entry.key), "value": text(&entry.value) })).collect::<Vec<_>>(),
            "limit": descriptor.limit.map(|limit| json!({ "requests_per_unit": limit.requests_per_unit, "unit": limit.unit })),
            "hitsAddend": descriptor.hits_addend.map(|hits| hits.to_string()),
        })
    });
    json!({ "domain": text(&call.domain), "descriptors": descriptors.collect::<Vec<_>>(), "hits_addend": call.hits_addend })
}
