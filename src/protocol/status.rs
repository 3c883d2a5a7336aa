//! What Envoy is told about a descriptor that a limit counted.

use bytes::Bytes;

use super::unit::TimeUnit;
use crate::proto::envoy::service::ratelimit::v3::rate_limit_response::{
    Code, DescriptorStatus, RateLimit,
};
use crate::time::{Micros, whole_seconds};

pub struct CountedStatus<'a> {
    /// The name of the limit.
    pub name: &'a str,
    pub requests_per_unit: u32,
    /// None if no unit divides the limit's period.
    pub unit: Option<TimeUnit>,
    pub unit_multiplier: Option<u32>,
    pub remaining: u32,
    pub reset: Micros,
    pub refuses: bool,
}

impl From<CountedStatus<'_>> for DescriptorStatus {
    fn from(status: CountedStatus<'_>) -> Self {
        let code = if status.refuses {
            Code::OverLimit
        } else {
            Code::Ok
        };
        Self {
            code: code.into(),
            current_limit: Some(RateLimit {
                requests_per_unit: status.requests_per_unit,
                unit: status.unit.map_or(0, |unit| unit as i32),
                name: Bytes::copy_from_slice(status.name.as_bytes()),
                unit_multiplier: status.unit_multiplier,
            }),
            limit_remaining: status.remaining,
            // Envoy cuts fractions off, which would send the client back too early.
            duration_until_reset: Some(pbjson_types::Duration {
                seconds: whole_seconds(status.reset) as i64,
                nanos: 0,
            }),
        }
    }
}
