//! The page that shows the policy that this replica has loaded.

use axum::extract::State;
use axum::response::Html;
use maud::html;

use super::frame::page;
use crate::api::live::Live;
use crate::console::Table;
use crate::policy::Domain;
use crate::telemetry::Gaps;

pub(in crate::api::admin) async fn policy_page(State(live): State<Live>) -> Html<String> {
    let deciders = live.deciders();
    let limiter = &deciders.limiter;
    let content = html! {
        @for domain in limiter.policy().domains() {
            (limits(domain, limiter.gaps()))
            (routes(domain))
        }
        @for domain in deciders.descriptors.rules().domains() {
            section.wide {
                h2 { "Rules of " (domain.name) }
                pre { @for line in domain.describe() { (line) } }
            }
        }
    };
    page(limiter, "policy", content)
}

fn limits(domain: &Domain, gaps: &Gaps) -> Table {
    let rows = domain.limits().map(|limit| {
        let per: Vec<_> = limit.per.iter().map(|id| domain.schema.name(*id)).collect();
        let applied = if gaps.has_applied(domain, limit) {
            "yes"
        } else {
            "never"
        };
        [
            (&limit.name).into(),
            (&per.join(", ")).into(),
            (&limit.allowance).into(),
            limit.mode.name().into(),
            applied.into(),
        ]
    });
    let title = format!("Limits of {}", domain.name);
    Table::new(title, ["limit", "per", "allows", "mode", "applied"], rows)
}

fn routes(domain: &Domain) -> Table {
    let rows = domain.routes().map(|route| {
        [
            (&route.name).into(),
            route.priority.name().into(),
            route.on_failure.name().into(),
            route.cost.into(),
        ]
    });
    let title = format!("Routes of {}", domain.name);
    Table::new(title, ["route", "priority", "on failure", "cost"], rows)
}
