//! What a generated caller sends.

use std::fmt;

use super::conditions::Attributes;
use super::time::Micros;

/// A key in `api_keys` that belongs to the tenant `acme`, on the plan `pro`.
pub const KNOWN_KEY: &str = "known-key";
pub const REVOKED_KEY: &str = "revoked-key";
/// The address in `trusted_proxies`.
pub const PROXY: &str = "10.0.0.1";

/// Amounts as they are sent, and what each counts as.
pub const AMOUNTS: [(&str, u64); 9] = [
    ("0", 0),
    ("1", 1),
    ("2", 2),
    ("3", 3),
    ("5", 5),
    ("8", 8),
    ("500", 500),
    ("2.5", 3),
    ("1.3e1", 13),
];

/// None if the attribute is absent or malformed.
pub fn amount(attributes: &Attributes, name: &str) -> Option<u64> {
    let sent = attributes.get(name)?;
    let (_, amount) = AMOUNTS.iter().find(|(written, _)| written == sent)?;
    Some(*amount)
}

#[derive(Clone)]
pub struct Call {
    pub attributes: Attributes,
    pub hits: u64,
    /// An app's `max_delay_ms`, with which it books a turn.
    pub books_within: Option<Micros>,
}

impl Call {
    pub fn with(attributes: Attributes) -> Self {
        Self {
            attributes,
            hits: 1,
            books_within: None,
        }
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}", self.attributes)?;
        if self.hits != 1 {
            write!(formatter, " with {} hits", self.hits)?;
        }
        match self.books_within {
            Some(wait) => write!(formatter, " that can wait {wait} µs"),
            None => Ok(()),
        }
    }
}
