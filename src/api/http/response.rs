//! Turns a decision into an HTTP response.

use axum::body::Body;
use axum::response::Response;
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue};

use crate::api::{body, headers};
use crate::engine::Decision;

/// The decision's status, headers and JSON body.
pub(super) fn with_body(decision: &Decision) -> Response {
    let content_type = if decision.is_allowed() {
        "application/json"
    } else {
        headers::PROBLEM_JSON
    };
    let mut response = Response::new(Body::from(body::json(decision)));
    *response.status_mut() = body::status(decision);
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    add_headers(&mut response, decision);
    response
}

/// The decision's headers on an empty response with the status 200.
pub(super) fn headers_only(decision: &Decision) -> Response {
    let mut response = Response::new(Body::empty());
    add_headers(&mut response, decision);
    response
}

fn add_headers(response: &mut Response, decision: &Decision) {
    for (name, value) in headers::of(decision) {
        if let Ok(name) = HeaderName::from_lowercase(&name)
            && let Ok(value) = HeaderValue::from_maybe_shared(value)
        {
            response.headers_mut().append(name, value);
        }
    }
}
