//! weir in envoyproxy/ratelimit's place.

mod counting;
mod environment;
mod files;
mod xds;

use weir::proto::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;

use crate::support::client::{Client, descriptor, envoy_call};

/// Descriptors are written `a=1 b=2; c=3`, each with an optional `*hits` at its end.
fn descriptors(text: &str) -> Vec<RateLimitDescriptor> {
    let descriptors = text.split(';').map(|text| {
        let (entries, hits) = text
            .rsplit_once(" *")
            .map_or((text, None), |(entries, hits)| {
                (entries, hits.trim().parse::<i64>().ok())
            });
        RateLimitDescriptor {
            hits_addend: hits.map(i64::unsigned_abs),
            is_negative_hits: hits.is_some_and(i64::is_negative),
            ..descriptor(entries)
        }
    });
    descriptors.collect()
}

/// The overall code, and then each status: `-` without a limit, else what remains, with `!` if over.
async fn call(client: &Client, text: &str) -> String {
    let response = client
        .should_rate_limit(envoy_call(descriptors(text)))
        .await;
    let statuses = response.statuses.iter().map(|status| {
        match (&status.current_limit, status.limit_remaining) {
            (None, 0) => "-".to_owned(),
            (_, remaining) => format!("{remaining}{}", if status.code == 2 { "!" } else { "" }),
        }
    });
    [response.overall_code().as_str_name().to_owned()]
        .into_iter()
        .chain(statuses)
        .collect::<Vec<_>>()
        .join(" ")
}
