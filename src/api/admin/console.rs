//! The console: pages that show what weir is doing, and change nothing.

use axum::extract::{Form, State};
use axum::response::{Html, IntoResponse};
use maud::{Markup, html};
use serde::Deserialize;

use super::{find_domain, usage};
use crate::api::Live;
use crate::api::http::problem::Problem;
use crate::console::{self, Table};
use crate::engine::Request;
use crate::limiter::Limiter;
use crate::policy::{Domain, Share};
use crate::telemetry::{Summary, Topic};

const ROWS_SHOWN: usize = 12;

fn page(limiter: &Limiter, title: &str, content: Markup) -> Html<String> {
    let alarms = [
        (
            "The store is unusable, so each route's on_failure decides",
            limiter.store().health().fault().map(String::from),
        ),
        (
            "The latest policy was rejected",
            limiter.replica().reload_failure(),
        ),
    ];
    let navigation = html! {
        a href="/console" { "Live" }
        a href="/console/policy" { "Policy" }
        a href="/console/ask" { "Ask" }
    };
    let content = html! {
        @for (what, cause) in alarms { @if let Some(cause) = cause {
            section.wide.alarm { h2 { (what) } pre { (cause) } }
        } }
        (content)
    };
    Html(console::page(title, navigation, content).into_string())
}

pub async fn live(State(live): State<Live>) -> impl IntoResponse {
    let limiter = live.limiter();
    let (summary, unshared) = limiter.activity().await;
    let decisions = summary.of(Topic::Decisions);
    let calls = |allowed: bool| -> u64 {
        decisions
            .iter()
            .filter(|(row, _)| (row.detail == "allowed") == allowed)
            .map(|(_, calls)| calls)
            .sum()
    };
    let replicas = if unshared.is_some() {
        1
    } else {
        limiter.store().view().replicas
    };
    let by_caller = |title, topic| {
        ranking(
            &summary,
            title,
            topic,
            ["domain", "caller", "limit", "calls"],
        )
    };
    let consumers = summary.of(Topic::Calls).into_iter().take(ROWS_SHOWN);
    let consumers =
        consumers.map(|(row, calls)| [(&row.domain).into(), (&row.subject).into(), calls.into()]);
    let content = html! {
        section.wide.figures {
            p { b { (calls(true)) } "allowed in the last minute" }
            p { b { (calls(false)) } "refused" }
            p { b { (replicas) } "replicas shown" }
            p { b { @if limiter.store().health().fault().is_some() { "fallback" } @else { "healthy" } } "store" }
        }
        (ranking(&summary, "Decisions", Topic::Decisions, ["domain", "route", "result", "calls"]))
        (Table::new("Top consumers", ["domain", "caller", "calls"], consumers))
        (by_caller("Most refused", Topic::Refused))
        (by_caller("Would be refused", Topic::WouldRefuse))
        @if let Some(table) = Some(utilisation(&summary)).filter(|table| !table.is_empty()) { (table) }
    };
    ([("refresh", "3")], page(&limiter, "live", content))
}

fn ranking(summary: &Summary, title: &str, topic: Topic, headings: [&'static str; 4]) -> Table {
    let rows = summary.of(topic).into_iter().take(ROWS_SHOWN);
    Table::new(
        title,
        headings,
        rows.map(|(row, calls)| {
            [
                (&row.domain).into(),
                (&row.subject).into(),
                (&row.detail).into(),
                calls.into(),
            ]
        }),
    )
}

fn utilisation(summary: &Summary) -> Table {
    let refused = summary.of(Topic::Refused);
    let rows = summary
        .of(Topic::Utilisation)
        .into_iter()
        .map(|(limit, highest)| {
            let shed = refused
                .iter()
                .filter(|(row, _)| row.domain == limit.domain && row.detail == limit.subject);
            let percent = highest * 100 / u64::from(Share::ALL.0);
            [
                (&limit.domain).into(),
                (&limit.subject).into(),
                percent.into(),
                shed.map(|(_, calls)| calls).sum::<u64>().into(),
            ]
        });
    Table::new(
        "Reported utilisation",
        ["domain", "limit", "highest %", "refused"],
        rows,
    )
}

pub async fn policy(State(live): State<Live>) -> Html<String> {
    let limiter = live.limiter();
    let content = html! {
        @for domain in limiter.policy().domains() {
            (limits(domain))
            (Table::new(
                format!("Routes of {}", domain.name),
                ["route", "priority", "on failure", "cost"],
                domain.routes().map(|route| {
                    [(&route.name).into(), route.priority.name().into(), route.on_failure.name().into(), route.cost.into()]
                }),
            ))
        }
        @for domain in live.deciders().descriptors.rules().domains() {
            section.wide { h2 { "Rules of " (domain.name) } pre { @for line in domain.describe() { (line) } } }
        }
    };
    page(&limiter, "policy", content)
}

fn limits(domain: &Domain) -> Table {
    let rows = domain.limits().map(|limit| {
        let per: Vec<_> = limit.per.iter().map(|id| domain.schema.name(*id)).collect();

        [
            (&limit.name).into(),
            (&per.join(", ")).into(),
            (&limit.allowance).into(),
            limit.mode.name().into(),
        ]
    });
    Table::new(
        format!("Limits of {}", domain.name),
        ["limit", "per", "allows", "mode"],
        rows,
    )
}

/// It is posted, which keeps an API key out of the browser's history.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Question {
    domain: String,
    tenant: String,
    attributes: String,
}

pub async fn ask(State(live): State<Live>, Form(question): Form<Question>) -> Html<String> {
    let limiter = live.limiter();
    let domains = html! {
        label { "Domain" select name="domain" {
            @for domain in limiter.policy().domains() {
                option selected[domain.name == question.domain] { (domain.name) }
            }
        } }
    };
    let answer = answer(&limiter, &question).await;
    let content = html! {
        section { h2 { "Explain a call" } form method="post" {
            (domains)
            label { "Attributes, one on each line"
                textarea name="attributes" rows="4" required placeholder="tenant=acme" { (question.attributes) }
            }
            button #explain { "Explain" }
        } }
        section { h2 { "A tenant's usage" } form method="post" {
            (domains)
            label { "Tenant" input name="tenant" required value=(question.tenant); }
            button #usage { "Show" }
        } }
        @match answer {
            Ok(tables) => @for table in tables { (table) },
            Err(problem) => section.wide.alarm { h2 { "That cannot be answered" } p { (problem.detail) } },
        }
    };
    page(&limiter, "ask", content)
}

async fn answer(limiter: &Limiter, question: &Question) -> Result<Vec<Table>, Problem> {
    if question.domain.is_empty() {
        return Ok(Vec::new());
    }
    let domain = find_domain(limiter, &question.domain)?;
    if !question.tenant.is_empty() {
        let usage = usage::describe(limiter, domain, &question.tenant).await?;
        let rows = usage.limits.iter().map(|limit| {
            let [name, route, allows] = [
                &limit.name,
                limit.route.as_deref().unwrap_or_default(),
                &limit.allows,
            ]
            .map(Into::into);
            [
                name,
                route,
                allows,
                limit.remaining.into(),
                limit.current.used.into(),
            ]
        });
        return Ok(vec![Table::new(
            format!("Usage of {}", question.tenant),
            ["limit", "route", "allows", "remaining", "used"],
            rows,
        )]);
    }
    let lines = question
        .attributes
        .lines()
        .filter(|line| !line.trim().is_empty());
    let attributes: Option<Vec<_>> = lines
        .map(|line| {
            line.split_once('=')
                .map(|(key, value)| (key.trim(), value.trim()))
        })
        .collect();
    let request = Request::with(
        &domain.name,
        attributes.ok_or_else(|| Problem::bad("each line is KEY=VALUE"))?,
    );
    Ok(console::explanation(&limiter.explain(domain, &request).await?).into())
}
