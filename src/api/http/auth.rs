//! `/v1/auth/{domain}`: forward-auth, for gateways that ask by passing on a request's head.

use axum::body::Body;
use axum::extract::{Path, Request as HttpRequest, State};
use axum::response::Response;
use http::{HeaderValue, StatusCode};

use super::problem::Problem;
use super::{add_headers, answer};
use crate::api::{Live, body};
use crate::engine::Request;

pub async fn forward_auth(
    State(live): State<Live>,
    Path(domain): Path<String>,
    call: HttpRequest,
) -> Result<Response, Problem> {
    let (limiter, (head, _)) = (live.limiter(), call.into_parts());
    let all = |name| head.headers.get_all(name).iter().map(HeaderValue::as_bytes);
    // Letting such a call pass would leave a gateway that is set up wrongly without limits.
    let mapped = &limiter
        .policy()
        .find_domain(&domain)
        .map_err(|cause| Problem::new(StatusCode::NOT_FOUND, cause))?
        .request_headers;
    let chain = all("x-forwarded-for").collect::<Vec<_>>().join(&b',');
    if all("x-forwarded-uri")
        .chain(all("x-forwarded-method"))
        .count()
        < 2
        || chain.is_empty()
    {
        return Err(Problem::bad(
            "the gateway must send X-Forwarded-Method, X-Forwarded-Uri and X-Forwarded-For",
        ));
    }

    // The last entry is the gateway's own word. The others count only past trusted proxies.
    let mut hops = chain.rsplitn(2, |byte| *byte == b',');
    let addresses = [
        ("remote_address", hops.next()),
        ("forwarded_for", hops.next()),
    ]
    .map(|(key, value)| (key, value.unwrap_or_default()));
    let forwarded = [
        ("method", "x-forwarded-method"),
        ("path", "x-forwarded-uri"),
    ]
    .into_iter();
    let named = forwarded.chain(
        mapped
            .iter()
            .map(|(attribute, header)| (attribute.as_str(), header.as_str())),
    );
    let entries = named.flat_map(|(key, header)| all(header).map(move |value| (key, value)));
    let mut request = Request::with(&domain, entries.chain(addresses));
    request.will_finish = false;
    let decision = limiter.check_and_hold(&mut request, None).await;

    let mut response = Response::new(Body::empty());
    if decision.is_allowed() {
        add_headers(&mut response, &decision);
    } else if head.uri.query() == Some("nginx") {
        // nginx takes only 401 and 403 for a refusal, and drops the body.
        add_headers(&mut response, &decision);
        *response.status_mut() = StatusCode::FORBIDDEN;
        response
            .headers_mut()
            .insert("x-weir-status", body::status(&decision).as_u16().into());
        response.headers_mut().extend(
            HeaderValue::try_from(body::json(&decision))
                .ok()
                .map(|json| (http::HeaderName::from_static("x-weir-body"), json)),
        );
    } else {
        response = answer(&decision);
    }
    Ok(response)
}
