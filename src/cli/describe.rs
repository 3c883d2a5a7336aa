//! `weir describe`: the limits that callers may know about, as Markdown for an API's own docs.

use std::io::{self, Write};
use std::path::Path;

use super::domain::NO_OWN_DOMAIN;
use super::result::CommandResult;
use crate::policy::{Domain, Kind, Limit, Policy, Unit};

pub fn run(path: &Path) -> CommandResult {
    let policy = Policy::load(path, Default::default())?;
    if policy.domains().next().is_none() {
        return Err(NO_OWN_DOMAIN.into());
    }
    let mut out = io::stdout().lock();
    for domain in policy.domains() {
        writeln!(out, "## Rate limits of {}\n", escaped(&domain.name))?;
        write_limits(&mut out, domain)?;
        write_costs(&mut out, domain)?;
        writeln!(out)?;
    }
    Ok(())
}

fn write_limits(out: &mut impl Write, domain: &Domain) -> io::Result<()> {
    let mut headings = vec!["Limit", "Counts", "For each", "Routes", "Default"];
    headings.extend(domain.plans().map(|plan| &*plan.name));
    write_headings(out, &headings)?;
    for limit in domain.limits() {
        if limit.is_public() && limit.allowance.kind != Kind::Deny {
            writeln!(out, "{}", row(&cells(domain, limit)))?;
        }
    }
    Ok(())
}

fn write_costs(out: &mut impl Write, domain: &Domain) -> io::Result<()> {
    let routes: Vec<_> = domain.routes().filter(|route| route.cost != 1).collect();
    if routes.is_empty() {
        return Ok(());
    }
    writeln!(out, "\nA call costs 1, but on these routes:\n")?;
    write_headings(out, &["Route", "Cost"])?;
    for route in routes {
        writeln!(out, "{}", row(&[&route.name, &route.cost.to_string()]))?;
    }
    Ok(())
}

fn write_headings(out: &mut impl Write, headings: &[&str]) -> io::Result<()> {
    writeln!(out, "{}", row(headings))?;
    writeln!(out, "|{}", "---|".repeat(headings.len()))
}

fn cells(domain: &Domain, limit: &Limit) -> Vec<String> {
    let unit = match limit.unit {
        Unit::Cost => "cost".into(),
        Unit::Requests => "calls".into(),
        Unit::Attribute(id) => domain.schema.name(id),
    };
    let per: Vec<_> = limit.per.iter().map(|id| domain.schema.name(*id)).collect();
    let mut cells = vec![
        limit.name.clone(),
        unit.into_owned(),
        per.join(" and "),
        routes_cell(domain, limit),
        limit.allowance.to_string(),
    ];
    for plan in domain.plans() {
        let change = plan.limits.of(limit);
        let adjusted = change.and_then(|change| limit.allowance.adjusted(change).ok());
        cells.push(adjusted.unwrap_or(limit.allowance).to_string());
    }
    cells
}

fn routes_cell(domain: &Domain, limit: &Limit) -> String {
    let names: Vec<_> = limit
        .routes
        .iter()
        .map(|index| &*domain.route(*index).name)
        .collect();
    let mut cell = if names.is_empty() {
        "all".into()
    } else {
        names.join(", ")
    };
    // Conditions can name customers, so they are not spelt out.
    let has_conditions = limit.when.is_some() || limit.unless.is_some() || limit.outcome.is_some();
    if has_conditions || skips_calls_without_an_amount(limit) {
        cell += " (some calls)";
    }
    cell
}

/// A settled limit applies to such calls too, since their finish may bring the amount.
fn skips_calls_without_an_amount(limit: &Limit) -> bool {
    let is_concurrent = matches!(limit.allowance.kind, Kind::Concurrent { .. });
    let is_unsettled = is_concurrent || limit.settle == Some(false);
    let needs_an_amount = matches!(limit.unit, Unit::Attribute(_)) && limit.reserve.is_none();
    is_unsettled && needs_an_amount && limit.routes.is_empty()
}

fn row(cells: &[impl AsRef<str>]) -> String {
    let cells: Vec<_> = cells.iter().map(|cell| escaped(cell.as_ref())).collect();
    format!("| {} |", cells.join(" | "))
}

/// Keeps a name from being read as Markdown or HTML, or from ending its table's row.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars().filter(|character| !character.is_control()) {
        if r"\`*_[]<>|&~".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_within_their_cells() {
        assert_eq!(row(&["a|b\n", "<i>*c*", ""]), r"| a\|b | \<i\>\*c\* |  |");
    }
}
