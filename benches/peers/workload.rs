//! The workloads: their limits, their calls and their load.

use std::time::Duration;

use clap::ValueEnum;
use prost::Message;
use weir::proto::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use weir::proto::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::Entry;
use weir::proto::envoy::service::ratelimit::v3::RateLimitRequest;

use crate::Options;
use crate::contender::Contender;
use crate::load::Shape;

pub const ROUTES: u32 = 20;
/// Calls are drawn beforehand, so that making them costs the run nothing.
const DRAWN_CALLS: usize = 1 << 19;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    /// One limit per tenant
    Single,
    /// A global limit, one per tenant, and one per tenant and route
    Layered,
    /// Layered, one call at a time
    Serial,
    /// Layered, 10,000 calls a second
    Paced,
    /// 20,000 calls against a limit of 1,000
    Race,
    /// One spent tenant
    Flood,
    /// Layered, with the tenant's limit reserved by a check and settled by a finish
    Finish,
    /// Layered, through each of weir's interfaces
    Interfaces,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LimitKind {
    Rate,
    Fixed,
    Weighted,
    Sliding,
    Quota,
    Concurrent,
}

impl Workload {
    /// What each limit is counted per.
    pub fn layers(self) -> &'static [&'static [&'static str]] {
        match self {
            Self::Single | Self::Race | Self::Flood => &[&["tenant"]],
            _ => &[&[], &["tenant"], &["tenant", "route"]],
        }
    }

    /// How many calls each limit allows in a day. Only the race and the flood reach it.
    pub fn allowed(self) -> u32 {
        if self.has_one_tenant() { 1_000 } else { 1_000_000_000 }
    }

    fn has_one_tenant(self) -> bool {
        matches!(self, Self::Race | Self::Flood)
    }

    pub fn shape(self, options: &Options) -> Shape {
        let (connections, time) = (options.connections, Duration::from_secs(options.seconds));
        let busy = Shape {
            connections,
            in_flight: 128_usize.div_ceil(connections),
            time,
            calls: u64::MAX,
            gap: None,
        };
        match self {
            Self::Serial => Shape { connections: 1, in_flight: 1, ..busy },
            Self::Paced => Shape { gap: Some(Duration::from_micros(100)), in_flight: 100, ..busy },
            Self::Race => Shape { calls: 20_000, ..busy },
            _ => busy,
        }
    }

    pub fn calls(self, contender: &Contender, options: &Options) -> Vec<Vec<u8>> {
        let mut random = fastrand::Rng::with_seed(1);
        let tenants = if self.has_one_tenant() { 1 } else { options.tenants };
        let draw = |_| {
            let (tenant, route) =
                (format!("t{}", random.u32(..tenants)), format!("r{}", random.u32(..ROUTES)));
            let value = |key: &str| if key == "tenant" { &*tenant } else { &*route };
            let entries = |keys: &[&'static str]| {
                keys.iter().map(|key| (*key, value(key))).collect::<Vec<_>>()
            };
            let mut descriptors: Vec<_> = self.layers().iter().map(|keys| entries(keys)).collect();
            if contender.needs_a_descriptor_per_limit() {
                descriptors
                    .iter_mut()
                    .filter(|entries| entries.is_empty())
                    .for_each(|entries| entries.push(("all", "calls")));
            } else {
                descriptors.drain(..descriptors.len() - 1);
            }
            call(&descriptors)
        };
        (0..DRAWN_CALLS).map(draw).collect()
    }
}

pub fn call(descriptors: &[Vec<(&'static str, &str)>]) -> Vec<u8> {
    let descriptors = descriptors.iter().map(|entries| RateLimitDescriptor {
        entries: entries
            .iter()
            .map(|(key, value)| Entry { key: (*key).into(), value: value.to_string().into() })
            .collect(),
        ..RateLimitDescriptor::default()
    });
    RateLimitRequest { domain: "api".into(), descriptors: descriptors.collect(), hits_addend: 0 }
        .encode_to_vec()
}
