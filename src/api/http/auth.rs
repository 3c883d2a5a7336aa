//! Forward-auth at `/v1/auth/{domain}`, for gateways that ask by passing on a request's headers.

use axum::extract::{Path, Request as HttpRequest, State};
use axum::response::Response;
use http::{HeaderMap, HeaderValue, StatusCode};

use super::problem::Problem;
use super::response;
use crate::api::body;
use crate::api::live::Live;
use crate::engine::{Decision, Request};

const FORWARDED_METHOD: &str = "x-forwarded-method";
const FORWARDED_URI: &str = "x-forwarded-uri";
const FORWARDED_FOR: &str = "x-forwarded-for";

/// An unknown domain or a missing header is an error here. Letting the request pass would leave a
/// gateway that is set up wrongly without any limits.
pub(super) async fn forward_auth(
    State(live): State<Live>,
    Path(domain_name): Path<String>,
    forwarded: HttpRequest,
) -> Result<Response, Problem> {
    let limiter = live.limiter();
    let (head, _) = forwarded.into_parts();
    let headers = &head.headers;
    let domain = match limiter.policy().find_domain(&domain_name) {
        Ok(domain) => domain,
        Err(cause) => {
            limiter.gaps().note_unknown_domain(domain_name.as_bytes());
            return Err(Problem::not_found(cause));
        }
    };
    let hops: Vec<_> = values(headers, FORWARDED_FOR).collect();
    let hops = hops.join(&b',');
    let is_complete = headers.contains_key(FORWARDED_METHOD)
        && headers.contains_key(FORWARDED_URI)
        && !hops.is_empty();
    if !is_complete {
        return Err(Problem::bad_request(
            "the gateway must send X-Forwarded-Method, X-Forwarded-Uri and X-Forwarded-For",
        ));
    }

    let mapped = domain.request_headers.iter();
    let mapped = mapped.map(|(attribute, header)| (attribute.as_str(), header.as_str()));
    let from_headers = [("method", FORWARDED_METHOD), ("path", FORWARDED_URI)]
        .into_iter()
        .chain(mapped)
        .flat_map(|(attribute, header)| {
            values(headers, header).map(move |value| (attribute, value))
        });
    let mut request = Request::with(&domain.name, from_headers.chain(addresses(&hops)));
    request.will_finish = false;
    let decision = limiter.check_and_hold(&mut request, None).await;

    if decision.is_allowed() {
        Ok(response::headers_only(&decision))
    } else if head.uri.query() == Some("nginx") {
        Ok(refusal_for_nginx(&decision))
    } else {
        Ok(response::with_body(&decision))
    }
}

fn values<'h>(headers: &'h HeaderMap, name: &str) -> impl Iterator<Item = &'h [u8]> + use<'h> {
    headers.get_all(name).into_iter().map(HeaderValue::as_bytes)
}

/// Splits `X-Forwarded-For` into two attributes. The gateway itself added the last entry, so that is
/// the peer. The engine believes the earlier ones only as far as they came from trusted proxies.
fn addresses(hops: &[u8]) -> [(&'static str, &[u8]); 2] {
    let mut from_the_right = hops.rsplitn(2, |byte| *byte == b',');
    let peer = from_the_right.next().unwrap_or_default();
    let earlier = from_the_right.next().unwrap_or_default();
    [("remote_address", peer), ("forwarded_for", earlier)]
}

/// nginx takes only 401 and 403 for a refusal, and drops the body. So the real status and body
/// travel in headers, from which its configuration builds the response.
fn refusal_for_nginx(decision: &Decision) -> Response {
    let mut response = response::headers_only(decision);
    *response.status_mut() = StatusCode::FORBIDDEN;
    let headers = response.headers_mut();
    headers.insert("x-weir-status", body::status(decision).as_u16().into());
    if let Ok(json) = HeaderValue::try_from(body::json(decision)) {
        headers.insert("x-weir-body", json);
    }
    response
}
