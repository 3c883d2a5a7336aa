//! Decides who may use the admin API and the console.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use http::uri::Authority;
use http::{HeaderName, StatusCode};
use subtle::ConstantTimeEq;

use crate::api::http::problem::Problem;

#[derive(Clone)]
pub(crate) enum Access {
    /// Whoever sends this token.
    Token(String),
    /// Any program on this machine, but no web page from elsewhere.
    Local,
    /// The port is open to the network and there is no token.
    Nobody,
}

pub(super) async fn guard(State(access): State<Access>, request: Request, next: Next) -> Response {
    let refusal = match access {
        Access::Token(token) => refuse_without_token(&request, &token),
        Access::Local => refuse_web_pages(&request),
        Access::Nobody => Some(forbidden(
            "beyond loopback the admin API needs a token; start weir with --admin-token-file",
        )),
    };
    match refusal {
        Some(refusal) => refusal,
        None => next.run(request).await,
    }
}

fn refuse_without_token(request: &Request, token: &str) -> Option<Response> {
    // A browser remembers a password and adds it to requests that other sites' pages make. So only
    // the console, which changes nothing, takes the token as a password.
    let is_console = request.uri().path().starts_with("/console");
    let authorization = header(request, AUTHORIZATION).unwrap_or_default();
    let sent = match authorization.split_once(' ') {
        Some((scheme, sent)) if scheme.eq_ignore_ascii_case("bearer") => Some(sent.trim().into()),
        Some((scheme, login)) if is_console && scheme.eq_ignore_ascii_case("basic") => {
            password(login)
        }
        _ => None,
    };
    if sent.is_some_and(|sent| sent.ct_eq(token.as_bytes()).into()) {
        return None;
    }
    if is_console {
        let detail = "give the admin token as the password";
        Some(unauthorized("Basic realm=\"weir\"", detail))
    } else {
        let detail = "send the admin token as `Authorization: Bearer TOKEN`";
        Some(unauthorized("Bearer", detail))
    }
}

/// A page that is open in a browser on this machine can reach loopback too.
fn refuse_web_pages(request: &Request) -> Option<Response> {
    let authority = request.uri().authority().map(Authority::as_str);
    let host = header(request, HOST).or(authority).unwrap_or_default();
    // A site can make its own name resolve to loopback. Its origin then matches the host, so only
    // the host's name gives it away.
    if !is_loopback(host) {
        return Some(forbidden(
            "without a token the admin API answers only to `localhost` and loopback addresses",
        ));
    }
    if let Some(origin) = request.headers().get(ORIGIN)
        && *origin != format!("http://{host}")
    {
        return Some(forbidden(
            "the admin API takes no calls from other sites' pages",
        ));
    }
    None
}

fn header(request: &Request, name: HeaderName) -> Option<&str> {
    request.headers().get(name)?.to_str().ok()
}

fn forbidden(detail: &str) -> Response {
    Problem::new(StatusCode::FORBIDDEN, detail).into_response()
}

fn unauthorized(challenge: &'static str, detail: &str) -> Response {
    let problem = Problem::new(StatusCode::UNAUTHORIZED, detail);
    ([(WWW_AUTHENTICATE, challenge)], problem).into_response()
}

/// The password of a Basic login, which is `NAME:PASSWORD` in base64.
fn password(login: &str) -> Option<Vec<u8>> {
    let login = BASE64_STANDARD.decode(login.trim()).ok()?;
    login.splitn(2, |byte| *byte == b':').nth(1).map(Vec::from)
}

fn is_loopback(authority: &str) -> bool {
    let Ok(authority) = authority.parse::<Authority>() else {
        return false;
    };
    let host = authority.host().trim_matches(['[', ']']);
    match host.parse::<IpAddr>() {
        Ok(address) => address.is_loopback(),
        Err(_) => host.eq_ignore_ascii_case("localhost"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_addresses_and_localhost_are_local() {
        for host in ["localhost", "LOCALHOST:6070", "127.0.0.2:1", "[::1]:6070"] {
            assert!(is_loopback(host), "{host}");
        }
        for host in ["", "localhost.example", "127.0.0.1.example", "192.0.2.1"] {
            assert!(!is_loopback(host), "{host}");
        }
    }

    #[test]
    fn a_password_may_hold_colons() {
        let login = BASE64_STANDARD.encode("name:a:b");
        assert_eq!(password(&login), Some(b"a:b".to_vec()));
        assert_eq!(password(&BASE64_STANDARD.encode("name")), None);
    }
}
