//! Explains which limits apply to a call, without counting it.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use serde::Deserialize;

use super::lookup::find_domain;
use crate::accounts;
use crate::api::http::input::{self, Attributes};
use crate::api::http::problem::Problem;
use crate::api::live::Live;
use crate::engine::Explanation;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExplainBody<'a> {
    #[serde(borrow, default)]
    attributes: Attributes<'a>,
}

pub(super) async fn explain(
    State(live): State<Live>,
    Path(domain): Path<String>,
    body: Body,
) -> Result<Json<Explanation>, Problem> {
    let limiter = live.limiter();
    let json = input::read(body).await?;
    let domain = find_domain(&limiter, &domain)?;
    let question: ExplainBody = input::parse(&json)?;
    let request = question.attributes.request(&domain.name);
    Ok(Json(accounts::explain(&limiter, domain, &request).await?))
}
