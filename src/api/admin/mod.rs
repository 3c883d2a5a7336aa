//! The admin port.

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use http::header::CONTENT_TYPE;

use super::Live;

pub fn router(live: Live) -> Router {
    Router::new().route("/metrics", get(metrics)).with_state(live)
}

async fn metrics(State(live): State<Live>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], live.load().replica().metrics.render())
}
