//! `weir describe`: the limits that callers may know about, for an API's own docs.

use std::io::{self, Write};
use std::path::Path;

use super::Outcome;
use crate::policy::{Domain, Kind, Limit, Policy, Unit};

pub fn run(path: &Path) -> Outcome {
    let (policy, mut out) = (Policy::load(path, Default::default())?, io::stdout().lock());
    if policy.domains().next().is_none() {
        return Err(super::NO_OWN_DOMAIN.into());
    }
    for domain in policy.domains() {
        let headings = ["Limit", "Counts", "For each", "Routes", "Default"]
            .into_iter()
            .chain(domain.plans().map(|plan| &*plan.name));
        let headings: Vec<_> = headings.map(String::from).collect();
        writeln!(
            out,
            "## Rate limits of {}\n\n{}\n|{}",
            escaped(&domain.name),
            row(&headings),
            "---|".repeat(headings.len())
        )?;
        for limit in domain
            .limits()
            .filter(|limit| limit.is_public() && limit.allowance.kind != Kind::Deny)
        {
            writeln!(out, "{}", row(&cells(domain, limit)))?;
        }
        if domain.routes().any(|route| route.cost != 1) {
            writeln!(
                out,
                "\nA call costs 1, but on these routes:\n\n| Route | Cost |\n|---|---|"
            )?;
        }
        for route in domain.routes().filter(|route| route.cost != 1) {
            writeln!(
                out,
                "{}",
                row(&[route.name.clone(), route.cost.to_string()])
            )?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn cells(domain: &Domain, limit: &Limit) -> Vec<String> {
    let unit = match limit.unit {
        Unit::Cost => "cost".into(),
        Unit::Requests => "calls".into(),
        Unit::Attribute(id) => domain.schema.name(id),
    };
    let per: Vec<_> = limit.per.iter().map(|id| domain.schema.name(*id)).collect();
    let routes: Vec<_> = limit
        .routes
        .iter()
        .map(|index| &*domain.route(*index).name)
        .collect();
    // Conditions can name customers, so they are not spelt out.
    let is_conditional = limit.when.is_some() || limit.unless.is_some() || limit.outcome.is_some();
    let routes = if routes.is_empty() {
        "all".into()
    } else {
        routes.join(", ")
    } + if is_conditional { " (some calls)" } else { "" };
    let by_plan = domain.plans().map(|plan| {
        plan.limits
            .of(limit)
            .and_then(|change| limit.allowance.adjusted(change).ok())
            .unwrap_or(limit.allowance)
    });
    let allowances = [limit.allowance]
        .into_iter()
        .chain(by_plan)
        .map(|allowance| allowance.to_string());
    [
        limit.name.clone(),
        unit.into_owned(),
        per.join(" and "),
        routes,
    ]
    .into_iter()
    .chain(allowances)
    .collect()
}

fn row(cells: &[String]) -> String {
    cells
        .iter()
        .fold("|".into(), |row, cell| format!("{row} {} |", escaped(cell)))
}

fn escaped(text: &str) -> String {
    text.chars()
        .filter(|c| !c.is_control())
        .flat_map(|c| {
            "\\`*_[]<>|&~"
                .contains(c)
                .then_some('\\')
                .into_iter()
                .chain([c])
        })
        .collect()
}
