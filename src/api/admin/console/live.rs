//! The page that shows the last minute of all replicas, and the gaps in this replica's policy.

use axum::extract::State;
use axum::response::IntoResponse;
use maud::{Markup, html};

use super::frame::page;
use crate::api::live::Live;
use crate::console::Table;
use crate::limiter::Limiter;
use crate::policy::Share;
use crate::telemetry::{Summary, Topic};

const ROWS_SHOWN: usize = 12;
const REFRESH_SECONDS: &str = "3";

pub(in crate::api::admin) async fn live_page(State(live): State<Live>) -> impl IntoResponse {
    let limiter = live.limiter();
    let (summary, store_error) = limiter.activity().await;
    // The other replicas' figures come through the store.
    let replicas_shown = match store_error {
        Some(_) => 1,
        None => limiter.store().view().replicas,
    };
    let by_route = ["domain", "route", "result", "calls"];
    let by_caller = ["domain", "caller", "limit", "calls"];
    let shown_unless_empty = [
        utilisation(&summary),
        never_applied(&limiter),
        unknown_domains(&limiter),
    ];
    let content = html! {
        section.wide.figures {
            (call_totals(&summary))
            p { b { (replicas_shown) } "replicas shown" }
            p { b { (store_state(&limiter)) } "store" }
        }
        (ranking(&summary, Topic::Decisions, "Decisions", by_route))
        (top_consumers(&summary))
        (ranking(&summary, Topic::Refused, "Most refused", by_caller))
        (ranking(&summary, Topic::WouldRefuse, "Would be refused", by_caller))
        @for table in shown_unless_empty {
            @if !table.is_empty() { (table) }
        }
    };
    let page = page(&limiter, "live", content);
    ([("refresh", REFRESH_SECONDS)], page)
}

fn call_totals(summary: &Summary) -> Markup {
    let mut allowed = 0;
    let mut refused = 0;
    for (row, calls) in summary.of(Topic::Decisions) {
        if row.detail == "allowed" {
            allowed += calls;
        } else {
            refused += calls;
        }
    }
    html! {
        p { b { (allowed) } "allowed in the last minute" }
        p { b { (refused) } "refused" }
    }
}

fn store_state(limiter: &Limiter) -> &'static str {
    match limiter.store().health().fault() {
        Some(_) => "fallback",
        None => "healthy",
    }
}

fn ranking(summary: &Summary, topic: Topic, title: &str, headings: [&'static str; 4]) -> Table {
    let leaders = summary.of(topic).into_iter().take(ROWS_SHOWN);
    let rows = leaders.map(|(row, calls)| {
        [
            (&row.domain).into(),
            (&row.subject).into(),
            (&row.detail).into(),
            calls.into(),
        ]
    });
    Table::new(title, headings, rows)
}

fn top_consumers(summary: &Summary) -> Table {
    let leaders = summary.of(Topic::Calls).into_iter().take(ROWS_SHOWN);
    let rows =
        leaders.map(|(row, calls)| [(&row.domain).into(), (&row.subject).into(), calls.into()]);
    Table::new("Top consumers", ["domain", "caller", "calls"], rows)
}

fn utilisation(summary: &Summary) -> Table {
    let refusals = summary.of(Topic::Refused);
    let mut rows = Vec::new();
    for (report, highest) in summary.of(Topic::Utilisation) {
        let limit = &report.subject;
        let refused: u64 = refusals
            .iter()
            .filter(|(refusal, _)| refusal.domain == report.domain && refusal.detail == *limit)
            .map(|(_, calls)| calls)
            .sum();
        let percent = highest * 100 / u64::from(Share::ALL.0);
        rows.push([
            (&report.domain).into(),
            limit.into(),
            percent.into(),
            refused.into(),
        ]);
    }
    let headings = ["domain", "limit", "highest %", "refused"];
    Table::new("Reported utilisation", headings, rows)
}

/// The policy page has them all, if there are more than fit here.
fn never_applied(limiter: &Limiter) -> Table {
    let mut rows = Vec::new();
    for domain in limiter.policy().domains() {
        for limit in domain.limits() {
            if rows.len() < ROWS_SHOWN && !limiter.gaps().has_applied(domain, limit) {
                rows.push([(&domain.name).into(), (&limit.name).into()]);
            }
        }
    }
    Table::new("Never applied on this replica", ["domain", "limit"], rows)
}

fn unknown_domains(limiter: &Limiter) -> Table {
    let calls_by_name = limiter.gaps().unknown_domains().into_iter();
    let rows = calls_by_name.map(|(name, calls)| [(&name).into(), calls.into()]);
    Table::new("Unknown domains on this replica", ["domain", "calls"], rows)
}
