//! The conditions that generated policies use, each as a policy writes it and as the model reads it.

use std::collections::BTreeMap;
use std::fmt;

/// A call's attributes, with those that weir works out, such as its route and its plan.
pub type Attributes = BTreeMap<&'static str, &'static str>;

#[derive(Clone, Copy)]
pub struct Condition {
    pub written: &'static str,
    test: fn(&Attributes) -> bool,
}

impl Condition {
    pub fn holds(self, attributes: &Attributes) -> bool {
        (self.test)(attributes)
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.written)
    }
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.written == other.written
    }
}

fn is_one_of(attributes: &Attributes, name: &str, values: &[&str]) -> bool {
    attributes
        .get(name)
        .is_some_and(|value| values.contains(value))
}

/// For `when`, `unless`, `exempt` and `priorities`.
pub const ON_CALLS: [Condition; 9] = [
    Condition {
        written: "{ tenant: acme }",
        test: |call| is_one_of(call, "tenant", &["acme"]),
    },
    Condition {
        written: "{ tenant: { present: true } }",
        test: |call| call.contains_key("tenant"),
    },
    Condition {
        written: "{ user: { present: false } }",
        test: |call| !call.contains_key("user"),
    },
    Condition {
        written: "{ plan: pro }",
        test: |call| is_one_of(call, "plan", &["pro"]),
    },
    Condition {
        written: "{ method: [POST, PUT] }",
        test: |call| is_one_of(call, "method", &["POST"]),
    },
    Condition {
        written: "{ region: { prefix: eu- } }",
        test: |call| is_one_of(call, "region", &["eu-west", "eu-north"]),
    },
    Condition {
        written: "{ region: { regex: \".*-(we|ea)st\" }, user: una }",
        test: |call| {
            is_one_of(call, "region", &["eu-west", "us-east"]) && is_one_of(call, "user", &["una"])
        },
    },
    Condition {
        written: "{ remote_address: { cidr: 192.0.2.0/24 } }",
        test: |call| is_one_of(call, "remote_address", &["192.0.2.1", "192.0.2.2"]),
    },
    Condition {
        written: "[{ user: vic }, { region: us-east }]",
        test: |call| is_one_of(call, "user", &["vic"]) || is_one_of(call, "region", &["us-east"]),
    },
];

/// For `outcome`.
pub const ON_FINISHES: [Condition; 3] = [
    Condition {
        written: "{ status: 401 }",
        test: |report| is_one_of(report, "status", &["401"]),
    },
    Condition {
        written: "{ status: 2xx }",
        test: |report| is_one_of(report, "status", &["200"]),
    },
    Condition {
        written: "{ status: [4xx, 5xx] }",
        test: |report| is_one_of(report, "status", &["401", "500"]),
    },
];
