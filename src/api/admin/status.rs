//! What a replica says about itself.

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};

use crate::api::http::problem::Problem;
use crate::api::live::Live;

pub(super) async fn status(State(live): State<Live>) -> Json<Value> {
    let limiter = live.limiter();
    let store = limiter.store();
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "replicas": store.view().replicas,
        "store_fault": store.health().fault(),
        "store_may_evict": store.may_evict(),
        "reload_failure": limiter.replica().reload_failure(),
    }))
}

pub(super) async fn domains(State(live): State<Live>) -> Json<Value> {
    let limiter = live.limiter();
    let domains = limiter.policy().domains();
    let names: Vec<_> = domains.map(|domain| &domain.name).collect();
    Json(json!({ "domains": names }))
}

pub(super) async fn metrics(State(live): State<Live>) -> Result<impl IntoResponse, Problem> {
    let deciders = live.deciders();
    let mut metrics = deciders.limiter.replica().metrics.collect();
    deciders.descriptors.stats().export(&mut metrics);
    let text = metrics.into_text().map_err(Problem::internal)?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

/// envoyproxy/ratelimit's page `/rlconfig`.
pub(super) async fn descriptor_rules(State(live): State<Live>) -> String {
    live.deciders().descriptors.rules().describe()
}

/// envoyproxy/ratelimit's page `/stats`.
pub(super) async fn descriptor_stats(State(live): State<Live>) -> String {
    live.deciders().descriptors.stats().describe()
}
