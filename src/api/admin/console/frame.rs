//! What every page of the console has: the navigation, and an alarm for anything that is wrong.

use axum::response::Html;
use maud::{Markup, html};

use crate::console;
use crate::limiter::Limiter;

pub(super) fn page(limiter: &Limiter, title: &str, content: Markup) -> Html<String> {
    let navigation = html! {
        a href="/console" { "Live" }
        a href="/console/policy" { "Policy" }
        a href="/console/ask" { "Ask" }
    };
    let health = limiter.store().health();
    let content = html! {
        @if let Some(fault) = health.fault() {
            (alarm("The store is unusable, so each route's on_failure decides", fault))
        }
        @if let Some(failure) = limiter.replica().reload_failure() {
            (alarm("The latest policy was rejected", &failure))
        }
        (content)
    };
    Html(console::page(title, navigation, content).into_string())
}

fn alarm(heading: &str, cause: &str) -> Markup {
    html! { section.wide.alarm { h2 { (heading) } pre { (cause) } } }
}
