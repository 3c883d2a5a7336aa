//! Draws calls beforehand, so that making them costs the run nothing.

use prost::Message;
use weir::proto::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use weir::proto::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::Entry;
use weir::proto::envoy::service::ratelimit::v3::RateLimitRequest;

use crate::setup::{Rules, Setup};

const FEWEST: usize = 1 << 19;

/// A tenant and the number of a route for each call.
pub fn callers(setup: &Setup) -> impl Iterator<Item = (String, u32)> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..FEWEST.max(4 * setup.tenants as usize)).map(move |_| {
        let tenant = match setup.skewed {
            true => f64::from(setup.tenants).powf(random.f64()) as u32,
            false => random.u32(..setup.tenants),
        };
        (
            format!("t{tenant:_<0$}", setup.name_bytes),
            random.u32(..setup.routes),
        )
    })
}

/// The first three bytes of the addresses that a route's rule picks.
pub fn network(route: u32) -> String {
    format!("10.{}.{}", route / 256, route % 256)
}

/// envoyproxy/ratelimit needs a descriptor for each limit. The others take one for all.
pub fn drawn(setup: &Setup, descriptor_per_limit: bool) -> Vec<Vec<u8>> {
    let draw = |(tenant, number): (String, u32)| {
        let (tenant, route) = (("tenant", &*tenant), format!("r{number}"));
        let (route, path, address) = (
            ("route", &*route),
            format!("/v1/{route}/7"),
            network(number) + ".7",
        );
        let of_layer = |keys: &[&str]| match keys.len() {
            0 => vec![("all", "calls")],
            length => [tenant, route][..length].to_vec(),
        };
        encoded(&match setup.rules {
            _ if descriptor_per_limit => setup.layers().map(of_layer).collect(),
            Some(Rules::Network) => vec![vec![tenant, ("remote_address", &address)]],
            Some(_) => vec![vec![tenant, ("method", "GET"), ("path", &path)]],
            None if setup.limits < 3 => vec![vec![tenant]],
            None => vec![vec![tenant, route]],
        })
    };
    callers(setup).map(draw).collect()
}

pub fn encoded(descriptors: &[Vec<(&'static str, &str)>]) -> Vec<u8> {
    let descriptors = descriptors.iter().map(|entries| RateLimitDescriptor {
        entries: entries
            .iter()
            .map(|(key, value)| Entry {
                key: (*key).into(),
                value: value.to_string().into(),
            })
            .collect(),
        ..RateLimitDescriptor::default()
    });
    RateLimitRequest {
        domain: "api".into(),
        descriptors: descriptors.collect(),
        hits_addend: 0,
    }
    .encode_to_vec()
}
