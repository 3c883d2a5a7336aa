//! Draws and encodes requests beforehand, so that making them costs the run nothing.

use prost::Message;
use weir::proto::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use weir::proto::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::Entry;
use weir::proto::envoy::service::ratelimit::v3::RateLimitRequest;

use crate::setup::{Rules, Setup};

const MIN_REQUESTS: usize = 1 << 19;

/// Who makes a request, and on which route.
pub struct Caller {
    pub tenant: String,
    pub route: u32,
}

/// How a request tells a server which limits apply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Descriptors {
    OneForAll,
    /// envoyproxy/ratelimit matches each descriptor to one limit at most.
    OnePerLimit,
}

/// The caller of each request. Every contender gets the same ones.
pub fn callers(setup: &Setup) -> impl Iterator<Item = Caller> {
    let mut random = fastrand::Rng::with_seed(1);
    let requests = MIN_REQUESTS.max(4 * setup.tenants as usize);
    (0..requests).map(move |_| {
        let tenant = if setup.skewed {
            f64::from(setup.tenants).powf(random.f64()) as u32
        } else {
            random.u32(..setup.tenants)
        };
        Caller {
            tenant: format!("t{tenant:_<0$}", setup.name_bytes),
            route: random.u32(..setup.routes),
        }
    })
}

/// The first three bytes of the addresses that a route's rule picks.
pub fn network(route: u32) -> String {
    format!("10.{}.{}", route / 256, route % 256)
}

pub fn draw(setup: &Setup, descriptors: Descriptors) -> Vec<Vec<u8>> {
    callers(setup)
        .map(|caller| request(setup, descriptors, &caller))
        .collect()
}

fn request(setup: &Setup, descriptors: Descriptors, caller: &Caller) -> Vec<u8> {
    let route_name = format!("r{}", caller.route);
    let tenant = ("tenant", caller.tenant.as_str());
    let route = ("route", route_name.as_str());
    if descriptors == Descriptors::OnePerLimit {
        let of_layer = |per: &[&str]| match per {
            [] => vec![("all", "calls")],
            [_] => vec![tenant],
            _ => vec![tenant, route],
        };
        return encoded(&Vec::from_iter(setup.layers().map(of_layer)));
    }
    let address = network(caller.route) + ".7";
    let path = format!("/v1/{route_name}/7");
    let entries = match setup.rules {
        Some(Rules::Network) => vec![tenant, ("remote_address", &address)],
        Some(Rules::Route | Rules::Prefix) => vec![tenant, ("method", "GET"), ("path", &path)],
        None if setup.limits < 3 => vec![tenant],
        None => vec![tenant, route],
    };
    encoded(&[entries])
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
