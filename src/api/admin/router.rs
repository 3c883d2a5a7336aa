//! The paths of the admin port.

use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::{delete, get, post, put};
use axum::{Router, middleware};
use http::header::CONTENT_TYPE;
use http::{StatusCode, Uri};

use super::guard::{self, Access};
use super::{console, explain, export, reset, settings, status, tenant, usage};
use crate::api::http::problem::Problem;
use crate::api::live::Live;

const OPENAPI: &str = include_str!("../../../proto/openapi.yaml");

const INDEX: &str = "/console: what weir is doing
/metrics: Prometheus metrics
/rlconfig: the rules of envoyproxy/ratelimit's domains
/stats: their statistics
/openapi.yaml: the admin API
";

pub(crate) fn router(live: Live, access: Access) -> Router {
    let guard = middleware::from_fn_with_state(access, guard::guard);
    guarded_routes()
        .route_layer(guard)
        .route("/", get(async || INDEX))
        .route("/rlconfig", get(status::descriptor_rules))
        .route("/stats", get(status::descriptor_stats))
        .route("/metrics", get(status::metrics))
        .fallback(async || Problem::not_found("no such call; /openapi.yaml lists them"))
        .with_state(live)
}

/// Serves only the metrics, at a path of the operator's choice.
pub(crate) fn metrics_router(live: Live, path: String) -> Router {
    // The path is compared here, because a route would take braces or a colon in it for a pattern.
    let serve = async move |live: State<Live>, uri: Uri| {
        if uri.path() == path {
            status::metrics(live).await.into_response()
        } else {
            StatusCode::NOT_FOUND.into_response()
        }
    };
    Router::new().fallback(serve).with_state(live)
}

fn guarded_routes() -> Router<Live> {
    let openapi = async || ([(CONTENT_TYPE, "application/yaml")], OPENAPI);
    Router::new()
        .route("/v1/status", get(status::status))
        .route("/v1/domains", get(status::domains))
        .route("/v1/domains/{domain}/tenants/{tenant}", get(tenant::show))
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
        .route("/v1/domains/{domain}/usage", get(export::of_all_tenants))
        .route("/v1/domains/{domain}/reset", post(reset::reset))
        .route("/v1/domains/{domain}/explain", post(explain::explain))
        .route("/console", get(console::live_page))
        .route("/console/policy", get(console::policy_page))
        .route(
            "/console/ask",
            get(console::blank_ask_page).post(console::ask_page),
        )
        .route("/openapi.yaml", get(openapi))
}
