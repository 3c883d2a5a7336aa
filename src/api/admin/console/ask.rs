//! The page with two forms: one explains a call, and the other shows a tenant's usage.

use axum::extract::{Form, State};
use axum::response::Html;
use maud::html;
use serde::Deserialize;

use super::frame::page;
use crate::accounts;
use crate::api::admin::lookup::find_domain;
use crate::api::admin::usage;
use crate::api::http::problem::Problem;
use crate::api::live::Live;
use crate::console::{self, Table};
use crate::engine::Request;
use crate::limiter::Limiter;
use crate::policy::Domain;

/// The fields of both forms. They are posted, which keeps an API key out of the browser's history.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(in crate::api::admin) struct Question {
    domain: String,
    tenant: String,
    attributes: String,
}

pub(in crate::api::admin) async fn blank_ask_page(live: State<Live>) -> Html<String> {
    ask_page(live, Form::default()).await
}

pub(in crate::api::admin) async fn ask_page(
    State(live): State<Live>,
    Form(question): Form<Question>,
) -> Html<String> {
    let limiter = live.limiter();
    let answer = answer(&limiter, &question).await;
    let domain_field = html! {
        label { "Domain" select name="domain" {
            @for domain in limiter.policy().domains() {
                option selected[domain.name == question.domain] { (domain.name) }
            }
        } }
    };
    let content = html! {
        section { h2 { "Explain a call" } form method="post" {
            (domain_field)
            label { "Attributes, one on each line"
                textarea name="attributes" rows="4" required placeholder="tenant=acme" {
                    (question.attributes)
                }
            }
            button #explain { "Explain" }
        } }
        section { h2 { "A tenant's usage" } form method="post" {
            (domain_field)
            label { "Tenant" input name="tenant" required value=(question.tenant); }
            button #usage { "Show" }
        } }
        @match answer {
            Ok(tables) => @for table in tables { (table) },
            Err(problem) => section.wide.alarm {
                h2 { "That cannot be answered" }
                p { (problem.detail) }
            },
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
        return Ok(vec![usage_table(limiter, domain, &question.tenant).await?]);
    }
    let request = Request::with(&domain.name, parse_attributes(&question.attributes)?);
    let explanation = accounts::explain(limiter, domain, &request).await?;
    Ok(console::explanation(&explanation).into())
}

async fn usage_table(limiter: &Limiter, domain: &Domain, tenant: &str) -> Result<Table, Problem> {
    let usage = usage::describe(limiter, domain, tenant).await?;
    let rows = usage.limits.iter().map(|limit| {
        [
            (&limit.name).into(),
            limit.route.as_deref().unwrap_or_default().into(),
            (&limit.allows).into(),
            limit.remaining.into(),
            limit.current.used.into(),
        ]
    });
    let headings = ["limit", "route", "allows", "remaining", "used"];
    Ok(Table::new(format!("Usage of {tenant}"), headings, rows))
}

fn parse_attributes(text: &str) -> Result<Vec<(&str, &str)>, Problem> {
    let mut attributes = Vec::new();
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        let Some((key, value)) = line.split_once('=') else {
            return Err(Problem::bad_request("each line is KEY=VALUE"));
        };
        attributes.push((key.trim(), value.trim()));
    }
    Ok(attributes)
}
