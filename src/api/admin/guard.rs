//! Who may use the admin API.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use http::uri::Authority;
use subtle::ConstantTimeEq;

use crate::api::http::problem::Problem;

#[derive(Clone)]
pub enum Access {
    Token(String),
    /// Any program on this machine, but no web page from elsewhere.
    Local,
    /// The port is open to the network and there is no token.
    Nobody,
}

pub async fn guard(State(access): State<Access>, call: Request, next: Next) -> Response {
    match refusal(access, &call) {
        Some(refusal) => refusal,
        None => next.run(call).await,
    }
}

fn refusal(access: Access, call: &Request) -> Option<Response> {
    let header = |name| {
        call.headers()
            .get(name)
            .and_then(|value| value.to_str().ok())
    };
    let forbidden = |detail| Some(Problem::new(StatusCode::FORBIDDEN, detail).into_response());
    match access {
        Access::Nobody => {
            return forbidden(
                "beyond loopback the admin API needs a token; start weir with --admin-token-file",
            );
        }
        Access::Token(token) => {
            // A browser sends a password by itself, so only the pages that change nothing take one.
            let is_page = call.uri().path().starts_with("/console");
            let sent = match header(AUTHORIZATION).and_then(|value| value.split_once(' ')) {
                Some((scheme, sent)) if scheme.eq_ignore_ascii_case("bearer") => {
                    Some(sent.trim().into())
                }
                Some((scheme, sent)) if is_page && scheme.eq_ignore_ascii_case("basic") => {
                    password(sent)
                }
                _ => None,
            };
            if !sent.is_some_and(|sent| sent.ct_eq(token.as_bytes()).into()) {
                let (challenge, detail) = if is_page {
                    (
                        "Basic realm=\"weir\"",
                        "give the admin token as the password",
                    )
                } else {
                    (
                        "Bearer",
                        "send the admin token as `Authorization: Bearer TOKEN`",
                    )
                };
                return Some(
                    (
                        [(WWW_AUTHENTICATE, challenge)],
                        Problem::new(StatusCode::UNAUTHORIZED, detail),
                    )
                        .into_response(),
                );
            }
        }
        Access::Local => {
            let host = header(HOST)
                .or(call.uri().authority().map(Authority::as_str))
                .unwrap_or_default();
            // A page can point its own name at loopback, and is then its own origin.
            if !is_loopback(host) {
                return forbidden(
                    "without a token the admin API answers only to `localhost` and loopback addresses",
                );
            }
            if call
                .headers()
                .get(ORIGIN)
                .is_some_and(|origin| *origin != format!("http://{host}"))
            {
                return forbidden("the admin API takes no calls from other sites' pages");
            }
        }
    }
    None
}

fn password(login: &str) -> Option<Vec<u8>> {
    let login =
        base64::Engine::decode(&base64::engine::general_purpose::STANDARD, login.trim()).ok()?;
    login.splitn(2, |byte| *byte == b':').nth(1).map(Vec::from)
}

fn is_loopback(authority: &str) -> bool {
    authority.parse::<Authority>().is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host
                .parse::<IpAddr>()
                .is_ok_and(|address| address.is_loopback())
    })
}
