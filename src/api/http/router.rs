//! The paths of the HTTP port.

use axum::Router;
use axum::routing::{any, get, post};
use tokio::sync::watch;

use super::health::{self, Readiness};
use super::problem::Problem;
use super::{apps, auth, json};
use crate::api::live::Live;

pub(crate) fn router(live: Live, readiness: watch::Receiver<Readiness>) -> Router {
    let probes = Router::new()
        .route("/healthcheck", get(health::healthcheck))
        .route("/readyz", get(health::readyz))
        .with_state(readiness);
    Router::new()
        .route("/v1/check", post(apps::check))
        .route("/v1/finish", post(apps::finish))
        .route("/v1/renew", post(apps::renew))
        .route("/v1/charge", post(apps::charge))
        .route("/v1/refund", post(apps::refund))
        .route("/v1/utilisation", post(apps::report_utilisation))
        .route("/v1/auth/{domain}", any(auth::forward_auth))
        .route("/json", post(json::should_rate_limit))
        .merge(probes)
        .fallback(async || Problem::not_found("no such call; decisions are at POST /v1/check"))
        .with_state(live)
}
