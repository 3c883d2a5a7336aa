//! The response headers of a decision. Their values hold only numbers and checked policy names.

use bytes::Bytes;

use crate::engine::{Decision, LimitStatus};
use crate::policy::{HeaderStyle, IetfDraft, Kind};
use crate::time::{SECOND, whole_seconds};

pub const PROBLEM_JSON: &str = "application/problem+json";

/// Names, in lower case, and values.
pub fn of(decision: &Decision) -> impl Iterator<Item = (Bytes, Bytes)> + use<> {
    let mut out = Writer {
        text: String::with_capacity(256),
        starts: Vec::with_capacity(4),
    };
    if let (Some(domain), Some(tightest)) =
        (decision.domain, LimitStatus::tightest(decision.limits()))
    {
        match domain.headers.ietf {
            IetfDraft::None => {}
            IetfDraft::Early => out.triple(
                ["ratelimit-limit", "ratelimit-remaining", "ratelimit-reset"],
                decision,
                tightest,
            ),
            IetfDraft::Eleven => out.ietf(decision, [";r=", ";t="]),
            IetfDraft::Twelve => out.ietf(decision, [";a=", ";w="]),
        }
        if domain.headers.styles.contains(&HeaderStyle::Github) {
            out.github(decision, tightest);
        } else if domain.headers.styles.contains(&HeaderStyle::Envoy) {
            out.triple(
                [
                    "x-ratelimit-limit",
                    "x-ratelimit-remaining",
                    "x-ratelimit-reset",
                ],
                decision,
                tightest,
            );
        }
        out.list(
            "x-ratelimit-warning",
            decision.limits().filter(|each| each.warns()),
            |_, _| {},
        );
    }

    if let Some(refusal) = &decision.refusal {
        if let Some(seconds) = refusal.retry_after_seconds() {
            out.start("retry-after").number("", seconds);
        }
        // Clients take the reason header to mean that they themselves must slow down.
        let name = decision
            .domain
            .and_then(|domain| domain.headers.reason.as_ref());
        if let (Some(name), Some(limit)) = (
            name,
            refusal.limit.filter(|_| !refusal.cause.is_unavailable()),
        ) {
            out.starts
                .push((Bytes::copy_from_slice(name.as_ref()), out.text.len()));
            out.text.push_str(&limit.reason);
        }
    }
    out.finish()
}

/// Writes all values into one buffer.
struct Writer {
    text: String,
    starts: Vec<(Bytes, usize)>,
}

impl Writer {
    fn start(&mut self, name: &'static str) -> &mut Self {
        self.starts
            .push((Bytes::from_static(name.as_bytes()), self.text.len()));
        self
    }

    fn number(&mut self, label: &str, number: u64) -> &mut Self {
        self.text.push_str(label);
        self.text.push_str(itoa::Buffer::new().format(number));
        self
    }

    /// A Structured Field list with an item for each limit, if there are any.
    fn list<'d, 'p: 'd>(
        &mut self,
        name: &'static str,
        limits: impl Iterator<Item = &'d LimitStatus<'p>>,
        parameters: impl Fn(&mut Self, &LimitStatus),
    ) {
        for (index, standing) in limits.enumerate() {
            if index == 0 {
                self.start(name);
            }
            self.text.extend([
                if index == 0 { "\"" } else { ", \"" },
                &standing.limit.name,
                "\"",
            ]);
            parameters(self, standing);
        }
    }

    fn ietf(&mut self, decision: &Decision, [remaining, reset]: [&str; 2]) {
        self.list("ratelimit-policy", decision.limits(), |out, standing| {
            out.number(";q=", standing.count());
            if let Some(seconds) = window_seconds(standing) {
                out.number(";w=", seconds);
            }
            match standing.allowance.kind {
                Kind::Concurrent { .. } => out.text.push_str(";qu=\"concurrent-requests\""),
                Kind::Rate { burst, .. } if burst != standing.allowance.count => {
                    _ = out.number(";weir-burst=", burst)
                }
                _ => {}
            }
        });
        self.list("ratelimit", decision.limits(), |out, standing| {
            out.number(remaining, standing.remaining)
                .number(reset, whole_seconds(standing.reset));
        });
    }

    /// The three fields of the early drafts, which Envoy's follow.
    fn triple(
        &mut self,
        [limit, remaining, reset]: [&'static str; 3],
        decision: &Decision,
        tightest: &LimitStatus,
    ) {
        self.start(limit).number("", tightest.count());
        for standing in decision.limits() {
            if let Some(seconds) = window_seconds(standing) {
                self.number(", ", standing.count()).number(";w=", seconds);
                self.text.extend([";name=\"", &standing.limit.name, "\""]);
            }
        }
        self.start(remaining).number("", tightest.remaining);
        self.start(reset).number("", whole_seconds(tightest.reset));
    }

    fn github(&mut self, decision: &Decision, tightest: &LimitStatus) {
        self.start("x-ratelimit-limit").number("", tightest.size);
        self.start("x-ratelimit-remaining")
            .number("", tightest.remaining);
        self.start("x-ratelimit-used").number("", tightest.used);
        self.start("x-ratelimit-reset").number(
            "",
            whole_seconds(decision.now.saturating_add(tightest.reset)),
        );
        self.start("x-ratelimit-resource")
            .text
            .push_str(&tightest.limit.name);
    }

    fn finish(self) -> impl Iterator<Item = (Bytes, Bytes)> {
        let (text, mut starts) = (Bytes::from(self.text), self.starts.into_iter().peekable());
        std::iter::from_fn(move || {
            let (name, start) = starts.next()?;
            Some((
                name,
                text.slice(start..starts.peek().map_or(text.len(), |(_, next)| *next)),
            ))
        })
    }
}

/// The headers can state only whole seconds.
fn window_seconds(standing: &LimitStatus) -> Option<u64> {
    standing
        .allowance
        .period()
        .filter(|period| period % SECOND == 0)
        .map(|period| period / SECOND)
}
