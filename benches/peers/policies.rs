//! The same limits in each server's own words.

use crate::requests::network;
use crate::setup::{LimitKind, PLENTY, Rules, Setup};

pub fn weir(setup: &Setup) -> String {
    // With spans of 5 s, a window's slices and a limit's slots fill up and expire during the run.
    let size = |allowed: u32| match setup.kind {
        LimitKind::Rate => format!("rate: {allowed}/day"),
        LimitKind::Fixed => format!("window: {allowed}/day, style: fixed"),
        LimitKind::Weighted => format!("window: {allowed}/day, style: weighted"),
        LimitKind::Sliding if allowed == PLENTY => format!("window: {allowed}/5s"),
        LimitKind::Sliding => format!("window: {allowed}/day"),
        LimitKind::Quota => format!("quota: {allowed}/day"),
        LimitKind::Concurrent => format!("concurrent: {allowed}, hold: 5s"),
    };
    let routes = (0..setup.routes)
        .map(|route| format!("- {{ name: r{route}, match: \"/v1/r{route}/{{id}}\" }}\n"));
    let layers = setup.layers().enumerate().map(|(layer, keys)| {
        let per = keys.join(", ");
        let size = size(setup.allowed_by(layer));
        let more = match layer {
            0 if setup.settled => ", counts: tokens, reserve: 100",
            _ if setup.observed && layer + 1 == setup.limits => ", mode: observe",
            _ => "",
        };
        format!("- {{ name: layer-{layer}, per: [{per}], {size}{more} }}\n")
    });
    let rules = (0..setup.routes).filter_map(|route| {
        let picks = match setup.rules? {
            Rules::Route => format!("routes: r{route}"),
            Rules::Prefix => format!("when: {{ path: {{ prefix: /v1/r{route} }} }}"),
            Rules::Network => {
                format!(
                    "when: {{ remote_address: {{ cidr: {}.0/24 }} }}",
                    network(route)
                )
            }
        };
        Some(format!(
            "- {{ name: rule-{route}, {picks}, {} }}\n",
            size(PLENTY)
        ))
    });
    format!(
        "domain: api\nrequest_headers: {{ tenant: x-tenant }}\nroutes:\n{}limits:\n{}",
        routes.collect::<String>(),
        layers.chain(rules).collect::<String>()
    )
}

pub fn limitador(setup: &Setup) -> String {
    let layers = setup.layers().enumerate().map(|(layer, keys)| {
        let variables: Vec<_> = keys
            .iter()
            .map(|key| format!("descriptors[0].{key}"))
            .collect();
        let size = format!("max_value: {}, seconds: 86400", setup.allowed_by(layer));
        format!("- {{ namespace: api, {size}, conditions: [], variables: {variables:?} }}\n")
    });
    layers.collect()
}

pub fn ratelimit(setup: &Setup) -> String {
    let limit = |allowed| format!("rate_limit: {{ unit: day, requests_per_unit: {allowed} }}");
    let first = limit(setup.allowed);
    let other = limit(PLENTY);
    format!(
        "domain: api\ndescriptors:\n- {{ key: all, {other} }}\n- {{ key: tenant, {first}, descriptors: [{{ key: route, {other} }}] }}\n"
    )
}
