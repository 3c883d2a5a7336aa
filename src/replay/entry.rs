//! One request of an access log.

use crate::time::{Micros, UnixTime};

pub struct Entry {
    pub time: UnixTime,
    pub duration: Option<Micros>,
    pub(super) values: Values,
}

/// A request's value for each of the fields, in their order. An empty value is a missing one.
///
/// Many entries are held while a log is put in order, so the values share one allocation, in which
/// each follows its length.
pub struct Values(Vec<u8>);

impl Values {
    pub fn with_capacity(values: usize, bytes: usize) -> Self {
        Self(Vec::with_capacity(values * size_of::<u32>() + bytes))
    }

    /// Logs write a dash for a missing value.
    pub fn push(&mut self, value: &[u8]) {
        let value = if value == b"-" { b"" } else { value };
        self.0
            .extend_from_slice(&(value.len() as u32).to_ne_bytes());
        self.0.extend_from_slice(value);
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let (length, after_length) = rest.split_first_chunk()?;
            let length = u32::from_ne_bytes(*length) as usize;
            let (value, after_value) = after_length.split_at_checked(length)?;
            rest = after_value;
            Some(value)
        })
    }

    pub fn get(&self, field: Standard) -> &[u8] {
        self.iter().nth(field as usize).unwrap_or_default()
    }
}

impl Entry {
    pub fn status(&self) -> &[u8] {
        self.values.get(Standard::Status)
    }
}

/// The fields that weir looks for in every log. An entry's values start with these, in this order.
#[derive(Clone, Copy)]
pub enum Standard {
    Time,
    DurationMs,
    DurationS,
    Status,
    Method,
    Path,
    RemoteAddress,
    ForwardedFor,
    User,
    UserAgent,
    Host,
}

impl Standard {
    pub const ALL: [Self; 11] = [
        Self::Time,
        Self::DurationMs,
        Self::DurationS,
        Self::Status,
        Self::Method,
        Self::Path,
        Self::RemoteAddress,
        Self::ForwardedFor,
        Self::User,
        Self::UserAgent,
        Self::Host,
    ];

    /// weir's name for the field, and then the other names that JSON logs often give it.
    pub fn names(self) -> &'static [&'static str] {
        match self {
            Self::Time => &[
                "time",
                "start_time",
                "timestamp",
                "@timestamp",
                "time_iso8601",
                "time_local",
            ],
            Self::DurationMs => &["duration_ms", "duration"],
            Self::DurationS => &["duration_s", "request_time"],
            Self::Status => &["status", "response_code"],
            Self::Method => &["method", "request_method"],
            Self::Path => &["path", "request_uri", "uri"],
            Self::RemoteAddress => &[
                "remote_address",
                "remote_addr",
                "downstream_remote_address",
                "client_ip",
            ],
            Self::ForwardedFor => &["forwarded_for", "x_forwarded_for", "http_x_forwarded_for"],
            Self::User => &["user", "remote_user"],
            Self::UserAgent => &["user_agent", "http_user_agent"],
            Self::Host => &["host", "authority"],
        }
    }
}
