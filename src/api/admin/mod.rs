//! The admin port: metrics for anyone, and the API that openapi.yaml describes.

mod console;
mod csv;
mod export;
mod guard;
mod reset;
mod settings;
mod usage;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use axum::routing::{delete, get, post, put};
use axum::{Json, Router, middleware};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};

pub use guard::Access;

use super::Live;
use super::http::input::{self, Attributes};
use super::http::problem::Problem;
use crate::engine::Explanation;
use crate::limiter::Limiter;
use crate::policy::{Domain, Limit};

const OPENAPI: &str = include_str!("../../../proto/openapi.yaml");

const INDEX: &str = "/console: what weir is doing
/metrics: Prometheus metrics
/rlconfig: the rules of envoyproxy/ratelimit's domains
/stats: their statistics
/openapi.yaml: the admin API
";

/// Only the metrics, at a path of the operator's choice.
pub fn metrics_router(live: Live, path: String) -> Router {
    let serve = async move |live, uri: http::Uri| {
        if uri.path() == path {
            Ok(metrics(live).await)
        } else {
            Err(StatusCode::NOT_FOUND)
        }
    };
    Router::new().fallback(serve).with_state(live)
}

pub fn router(live: Live, access: Access) -> Router {
    Router::new()
        .route("/v1/status", get(status))
        .route("/v1/domains", get(domains))
        .route(
            "/v1/domains/{domain}/tenants/{tenant}",
            get(settings::show_tenant),
        )
        .route(
            "/v1/domains/{domain}/tenants/{tenant}/plan",
            put(settings::set_plan).delete(settings::remove_plan),
        )
        .route(
            "/v1/domains/{domain}/tenants/{tenant}/overrides/{limit}",
            put(settings::set_override).delete(settings::remove_override),
        )
        .route(
            "/v1/domains/{domain}/tenants/{tenant}/usage",
            get(usage::of_tenant),
        )
        .route("/v1/domains/{domain}/keys", post(settings::set_keys))
        .route(
            "/v1/domains/{domain}/keys/{digest}",
            delete(settings::remove_key),
        )
        .route("/v1/domains/{domain}/usage", get(export::of_all))
        .route("/v1/domains/{domain}/reset", post(reset::reset))
        .route("/v1/domains/{domain}/explain", post(explain))
        .route("/console", get(console::live))
        .route("/console/policy", get(console::policy))
        .route(
            "/console/ask",
            get(|live| console::ask(live, axum::Form::default())).post(console::ask),
        )
        .route(
            "/openapi.yaml",
            get(async || ([(CONTENT_TYPE, "application/yaml")], OPENAPI)),
        )
        .route_layer(middleware::from_fn_with_state(access, guard::guard))
        .route("/", get(async || INDEX))
        .route("/rlconfig", get(rules))
        .route("/stats", get(stats))
        .route("/metrics", get(metrics))
        .fallback(async || {
            Problem::new(
                StatusCode::NOT_FOUND,
                "no such call; /openapi.yaml lists them",
            )
        })
        .with_state(live)
}

async fn metrics(State(live): State<Live>) -> impl IntoResponse {
    let deciders = live.deciders();
    let metrics = &deciders.limiter.replica().metrics;
    (
        [(CONTENT_TYPE, "text/plain; version=0.0.4")],
        deciders.descriptors.stats().render_with(metrics),
    )
}

async fn rules(State(live): State<Live>) -> String {
    live.deciders().descriptors.rules().describe()
}

async fn stats(State(live): State<Live>) -> String {
    live.deciders().descriptors.stats().describe()
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Call<'a> {
    #[serde(borrow, default)]
    attributes: Attributes<'a>,
}

async fn explain(
    State(live): State<Live>,
    Path(domain): Path<String>,
    call: Body,
) -> Result<Json<Explanation>, Problem> {
    let (limiter, json) = (live.limiter(), input::bytes(call).await?);
    let (domain, call) = (
        find_domain(&limiter, &domain)?,
        input::parse::<Call>(&json)?,
    );
    Ok(Json(
        limiter
            .explain(domain, &call.attributes.request(&domain.name))
            .await?,
    ))
}

async fn status(State(live): State<Live>) -> Json<Value> {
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

async fn domains(State(live): State<Live>) -> Json<Value> {
    Json(
        json!({ "domains": live.limiter().policy().domains().map(|domain| &domain.name).collect::<Vec<_>>() }),
    )
}

fn find_domain<'p>(limiter: &'p Limiter, name: &str) -> Result<&'p Domain, Problem> {
    limiter
        .policy()
        .find_domain(name)
        .map_err(|cause| Problem::new(StatusCode::NOT_FOUND, cause))
}

fn find_limit<'p>(domain: &'p Domain, name: &str) -> Result<&'p Limit, Problem> {
    domain
        .find_limit(name)
        .map_err(|cause| Problem::new(StatusCode::NOT_FOUND, cause))
}
