//! The probes for liveness and readiness.

use axum::extract::State;
use http::StatusCode;
use tokio::sync::watch;

/// How the replica is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Readiness {
    /// Whether it should get traffic, which is what `/readyz` says.
    pub ready: bool,
    /// What `/healthcheck` says.
    pub healthy: bool,
    /// The same in words, for a person.
    pub state: String,
}

pub(super) async fn healthcheck(
    State(readiness): State<watch::Receiver<Readiness>>,
) -> Result<&'static str, StatusCode> {
    if readiness.borrow().healthy {
        Ok("OK")
    } else {
        Err(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

pub(super) async fn readyz(
    State(readiness): State<watch::Receiver<Readiness>>,
) -> (StatusCode, String) {
    let readiness = readiness.borrow();
    let status = if readiness.ready {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    (status, format!("{}\n", readiness.state))
}
