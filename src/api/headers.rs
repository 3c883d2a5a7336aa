//! The response headers of a decision, in each style that a policy can ask for.
//!
//! Their values hold only numbers and names from the policy, never a caller's text.

use std::cmp::Reverse;

use bytes::Bytes;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::engine::{Decision, LimitStatus, Refusal};
use crate::policy::{Domain, HeaderStyle, IetfDraft, Kind, Unit};
use crate::time::{SECOND, whole_seconds};

pub(super) const PROBLEM_JSON: &str = "application/problem+json";

/// What an attribute's name cannot bring into a quoted header value as it is.
const ESCAPED_IN_QUOTES: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b'%');

/// The labels of the two parameters of an item in `RateLimit`, which differ between drafts.
struct ParameterLabels {
    remaining: &'static str,
    reset: &'static str,
}

const DRAFT_11: ParameterLabels = ParameterLabels {
    remaining: ";r=",
    reset: ";t=",
};
const DRAFT_12: ParameterLabels = ParameterLabels {
    remaining: ";a=",
    reset: ";w=",
};

/// The names of the three headers of the early drafts, which Envoy uses with a prefix.
struct HeaderNames {
    limit: &'static str,
    remaining: &'static str,
    reset: &'static str,
}

const DRAFT_3: HeaderNames = HeaderNames {
    limit: "ratelimit-limit",
    remaining: "ratelimit-remaining",
    reset: "ratelimit-reset",
};
const ENVOY: HeaderNames = HeaderNames {
    limit: "x-ratelimit-limit",
    remaining: "x-ratelimit-remaining",
    reset: "x-ratelimit-reset",
};

/// Returns each header's name, in lower case, and its value.
pub(super) fn of(decision: &Decision) -> impl Iterator<Item = (Bytes, Bytes)> + use<> {
    let mut out = Writer::new();
    if let Some(domain) = decision.domain {
        write_limits(&mut out, decision, domain);
    }
    if let Some(refusal) = &decision.refusal {
        write_refusal(&mut out, refusal, decision.domain);
    }
    out.into_headers()
}

fn write_limits(out: &mut Writer, decision: &Decision, domain: &Domain) {
    match domain.headers.ietf {
        IetfDraft::None => {}
        IetfDraft::Early => write_closest(out, decision, DRAFT_3),
        IetfDraft::Eleven => write_ietf(out, decision, domain, DRAFT_11),
        IetfDraft::Twelve => write_ietf(out, decision, domain, DRAFT_12),
    }
    // These two styles use the same header names, so only one of them can be written.
    if domain.headers.styles.contains(&HeaderStyle::Github) {
        write_github(out, decision);
    } else if domain.headers.styles.contains(&HeaderStyle::Envoy) {
        write_closest(out, decision, ENVOY);
    }
    let warning = decision.limits().filter(|status| status.warns());
    out.list("x-ratelimit-warning", warning, |_, _| {});
}

fn write_refusal(out: &mut Writer, refusal: &Refusal, domain: Option<&Domain>) {
    if let Some(seconds) = refusal.retry_after_seconds() {
        out.start("retry-after").number(seconds);
    }
    // Clients take the reason header to mean that they themselves must slow down, so it is left
    // out when the fault is the service's.
    if let Some(name) = domain.and_then(|domain| domain.headers.reason.as_ref())
        && let Some(limit) = refusal.limit
        && !refusal.cause.is_unavailable()
    {
        let name = Bytes::copy_from_slice(name.as_ref());
        out.start(name).text(&limit.reason);
    }
}

/// Writes `RateLimit-Policy` and `RateLimit`, which have an item for every limit.
fn write_ietf(out: &mut Writer, decision: &Decision, domain: &Domain, labels: ParameterLabels) {
    out.list("ratelimit-policy", decision.limits(), |out, status| {
        out.text(";q=").number(status.count());
        if let Some(seconds) = window_seconds(status) {
            out.text(";w=").number(seconds);
        }
        write_unit(out, status, domain);
        if let Kind::Rate { burst, .. } = status.allowance.kind
            && burst != status.allowance.count
        {
            out.text(";weir-burst=").number(burst);
        }
    });
    out.list("ratelimit", decision.limits(), |out, status| {
        out.text(labels.remaining).number(status.remaining);
        out.text(labels.reset).number(whole_seconds(status.reset));
    });
}

/// Writes the parameter `qu`. Without it, clients take a limit to count requests over time.
///
/// A cost is a number of requests in this sense: the draft lets one request count as several.
fn write_unit(out: &mut Writer, status: &LimitStatus, domain: &Domain) {
    let is_concurrent = matches!(status.allowance.kind, Kind::Concurrent { .. });
    let unit = match status.limit.unit {
        Unit::Attribute(id) => domain.schema.name(id),
        Unit::Cost | Unit::Requests if is_concurrent => "requests".into(),
        Unit::Cost | Unit::Requests => return,
    };
    out.text(";qu=\"");
    if is_concurrent {
        out.text("concurrent-");
    }
    for piece in utf8_percent_encode(&unit, ESCAPED_IN_QUOTES) {
        out.text(piece);
    }
    out.text("\"");
}

/// Writes the three headers of the early drafts and of Envoy, which describe the limit that is
/// closest to running out, and then list the windows.
fn write_closest(out: &mut Writer, decision: &Decision, names: HeaderNames) {
    // Clients read these figures as so many calls in a window. Slots are nothing of the kind, so
    // they are described only if they refused the call, or if no other limit applies.
    let describable = decision
        .limits()
        .filter(|status| status.refused || status.allowance.period().is_some());
    let closest =
        LimitStatus::tightest(describable).or_else(|| LimitStatus::tightest(decision.limits()));
    let Some(closest) = closest else {
        return;
    };
    out.start(names.limit).number(closest.count());
    for status in decision.limits() {
        if let Some(seconds) = window_seconds(status) {
            out.text(", ").number(status.count());
            out.text(";w=").number(seconds);
            out.text(";name=").quoted(&status.limit.name);
        }
    }
    out.start(names.remaining).number(closest.remaining);
    out.start(names.reset).number(whole_seconds(closest.reset));
}

/// Writes GitHub's headers. They always describe the primary limit, which is the one with the
/// longest period, and the first in the file among equals.
fn write_github(out: &mut Writer, decision: &Decision) {
    let primary = decision
        .limits()
        .min_by_key(|status| (Reverse(status.allowance.period()), status.limit.index));
    let Some(primary) = primary else {
        return;
    };
    // GitHub's clients tell a refusal by the primary limit from others by a 0 here, so the 0 is
    // given even if a cheaper call would still fit.
    let remaining = if primary.refused {
        0
    } else {
        primary.remaining
    };
    let reset_at = (decision.now + primary.reset).as_micros();
    out.start("x-ratelimit-limit").number(primary.size);
    out.start("x-ratelimit-remaining").number(remaining);
    out.start("x-ratelimit-used").number(primary.used);
    out.start("x-ratelimit-reset")
        .number(whole_seconds(reset_at));
    out.start("x-ratelimit-resource").text(&primary.limit.name);
}

/// The limit's period, if it is a whole number of seconds. The headers can state no other.
fn window_seconds(status: &LimitStatus) -> Option<u64> {
    let period = status.allowance.period()?;
    period.is_multiple_of(SECOND).then_some(period / SECOND)
}

/// Collects all values in one buffer, so that a header costs no allocation of its own.
struct Writer {
    values: String,
    /// Each header's name, and where its value starts. The value ends where the next one starts.
    starts: Vec<(Bytes, usize)>,
}

impl Writer {
    fn new() -> Self {
        Self {
            values: String::with_capacity(256),
            starts: Vec::with_capacity(4),
        }
    }

    /// Starts a header. What is written next is its value.
    fn start(&mut self, name: impl Into<Bytes>) -> &mut Self {
        self.starts.push((name.into(), self.values.len()));
        self
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.values.push_str(text);
        self
    }

    fn number(&mut self, number: u64) -> &mut Self {
        self.text(itoa::Buffer::new().format(number))
    }

    /// A limit's name needs no escaping, because the policy allows only a few signs in it.
    fn quoted(&mut self, limit_name: &str) -> &mut Self {
        self.text("\"").text(limit_name).text("\"")
    }

    /// Writes a Structured Field list with an item for each limit, or nothing if there is none.
    fn list<'d, 'p: 'd>(
        &mut self,
        name: &'static str,
        statuses: impl Iterator<Item = &'d LimitStatus<'p>>,
        write_parameters: impl Fn(&mut Self, &LimitStatus),
    ) {
        for (index, status) in statuses.enumerate() {
            if index == 0 {
                self.start(name);
            } else {
                self.text(", ");
            }
            self.quoted(&status.limit.name);
            write_parameters(self, status);
        }
    }

    fn into_headers(self) -> impl Iterator<Item = (Bytes, Bytes)> {
        let values = Bytes::from(self.values);
        let mut starts = self.starts.into_iter().peekable();
        std::iter::from_fn(move || {
            let (name, start) = starts.next()?;
            let end = starts.peek().map_or(values.len(), |(_, next)| *next);
            Some((name, values.slice(start..end)))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::sync::Arc;

    use crate::engine::Request;
    use crate::limiter::{Limiter, Replica};
    use crate::policy::Policy;
    use crate::secret::Secret;
    use crate::store::{DEFAULT_MAX_KEYS, MemoryStore};
    use crate::time::Clock;

    /// Makes a call of each of these costs, and returns the headers of the last.
    async fn headers_after(policy: &str, costs: &[&str]) -> HashMap<String, String> {
        let policy = Policy::parse(&format!("{{ domain: api, {policy} }}")).unwrap();
        let secret = Secret::random().unwrap();
        let store = MemoryStore::new(secret, Clock::default(), DEFAULT_MAX_KEYS);
        let replica = Replica::new(0).unwrap();
        let limiter = Limiter::new(Arc::new(policy), Arc::new(store), Arc::new(replica));
        let text = |bytes: bytes::Bytes| String::from_utf8(bytes.into()).unwrap();

        let mut headers = HashMap::new();
        for cost in costs {
            let request = Request::with("api", [("user", "a"), ("cost", *cost), ("gpus", "2")]);
            let decision = limiter.check(&request, None).await;
            headers = super::of(&decision)
                .map(|(name, value)| (text(name), text(value)))
                .collect();
        }
        headers
    }

    const LAYERS: &str = "limits: [
        { name: guard, window: 1000/1d },
        { name: trial, per: user, window: 1000/1d, mode: observe },
        { name: slots, per: user, concurrent: 2 },
        { name: minutely, per: user, window: 20/min },
        { name: hourly, per: user, window: 50/h },
        { name: also-hourly, per: user, window: 30/h } ]";

    #[tokio::test]
    async fn github_describes_the_first_public_limit_with_the_longest_period() {
        let policy = format!("headers: github, {LAYERS}");
        let headers = headers_after(&policy, &["1"]).await;
        assert_eq!(headers["x-ratelimit-resource"], "hourly");
        assert_eq!(headers["x-ratelimit-limit"], "50");
        assert_eq!(headers["x-ratelimit-remaining"], "49");
        assert_eq!(headers["x-ratelimit-used"], "1");
    }

    #[tokio::test]
    async fn github_describes_the_primary_limit_when_another_refuses() {
        let policy = format!("headers: github, {LAYERS}");
        for costs in [&["1", "1", "18"][..], &["2", "19"]] {
            let headers = headers_after(&policy, costs).await;
            assert!(headers.contains_key("retry-after"));
            assert_eq!(headers["x-ratelimit-resource"], "hourly");
            assert_eq!(headers["x-ratelimit-remaining"], "48");
        }
    }

    #[tokio::test]
    async fn github_shows_nothing_remaining_when_the_primary_limit_refuses() {
        let policy = "headers: github, limits: [{ name: core, per: user, window: 10/h }]";
        let headers = headers_after(policy, &["7", "7"]).await;
        assert_eq!(headers["x-ratelimit-remaining"], "0");
        assert_eq!(headers["x-ratelimit-used"], "7");
    }

    #[tokio::test]
    async fn the_early_styles_describe_slots_only_when_they_refuse_or_stand_alone() {
        for (setting, name) in [
            ("headers: envoy", "x-ratelimit-remaining"),
            ("ietf_draft: 3", "ratelimit-remaining"),
        ] {
            let policy = format!("{setting}, {LAYERS}");
            assert_eq!(headers_after(&policy, &["1"]).await[name], "19");
            assert_eq!(headers_after(&policy, &["1"; 3]).await[name], "0");
            let alone = format!("{setting}, limits: [{{ name: s, per: user, concurrent: 5 }}]");
            assert_eq!(headers_after(&alone, &["1"]).await[name], "4");
        }
    }

    #[tokio::test]
    async fn the_policy_header_names_each_unit_but_requests() {
        let cases = [
            ("window: 9/s", ";w=1"),
            ("window: 9/s, counts: requests", ";w=1"),
            ("window: 9/s, counts: gpus", r#";w=1;qu="gpus""#),
            (
                "rate: 9/s, burst: 5, counts: gpus",
                r#";w=1;qu="gpus";weir-burst=5"#,
            ),
            ("concurrent: 9", r#";qu="concurrent-requests""#),
            ("concurrent: 9, counts: gpus", r#";qu="concurrent-gpus""#),
            (
                "window: 9/s, counts: wörter, reserve: 1",
                r#";w=1;qu="w%C3%B6rter""#,
            ),
        ];
        for (keys, parameters) in cases {
            let policy = format!("limits: [{{ name: l, per: user, {keys} }}]");
            let headers = headers_after(&policy, &["1"]).await;
            assert_eq!(
                headers["ratelimit-policy"],
                format!("\"l\";q=9{parameters}")
            );
        }
    }
}
