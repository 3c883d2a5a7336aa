//! The tables of a replay's report.

use std::cmp::Reverse;

use super::advice::{Peaks, RouteCost};
use super::callers::{CallerTally, Callers};
use super::findings::Findings;
use super::log_file::LineProblems;
use crate::console::{Cell, Table};
use crate::policy::Domain;
use crate::time::MILLISECOND;

const CALLERS_SHOWN: usize = 20;

pub fn refusals_by_limit(domain: &Domain, findings: &Findings) -> Table {
    let mut rows = Vec::new();
    for (&(index, reason), &refused) in &findings.by_limit {
        let limit = index.and_then(|index| domain.limit(index));
        let name = limit.map_or("", |limit| &limit.name);
        rows.push([name.into(), reason.into(), refused.into()]);
    }
    Table::new("Refused by limit", ["limit", "reason", "refused"], rows)
}

pub fn calls_by_route(domain: &Domain, findings: &Findings) -> Table {
    let mut rows = Vec::new();
    for (&index, tally) in &findings.by_route {
        let name = &domain.route(index).name;
        rows.push([name.into(), tally.calls.into(), tally.refused.into()]);
    }
    Table::new("By route", ["route", "calls", "refused"], rows)
}

/// The callers for whom `figure` is highest. It is shown under `heading`.
pub fn top_callers(
    callers: &Callers,
    title: &str,
    heading: &'static str,
    figure: fn(&CallerTally) -> u64,
) -> Table {
    let mut ranked: Vec<_> = callers
        .iter()
        .filter(|(_, tally)| figure(tally) > 0)
        .collect();
    ranked.sort_unstable_by_key(|&(who, tally)| (Reverse(figure(tally)), who));
    let rows = ranked.into_iter().take(CALLERS_SHOWN).map(|(who, tally)| {
        let name = String::from_utf8_lossy(&who.name);
        [(&name).into(), tally.calls.into(), figure(tally).into()]
    });
    Table::new(title, ["caller", "calls", heading], rows)
}

/// A row for each kind of caller, which is given by its name and its peaks.
pub fn peak_percentiles<'p>(kinds: impl Iterator<Item = (&'p str, &'p Peaks)>) -> Table {
    let mut rows = Vec::new();
    for (name, peaks) in kinds {
        let Some(advice) = peaks.advice() else {
            continue;
        };
        rows.push([
            name.into(),
            peaks.callers().into(),
            peaks.percentile(50).into(),
            peaks.percentile(90).into(),
            peaks.percentile(99).into(),
            advice.busiest_ordinary.into(),
            peaks.percentile(100).into(),
            advice.outliers.into(),
        ]);
    }
    let headings = [
        "by",
        "callers",
        "median",
        "p90",
        "p99",
        "busiest ordinary",
        "highest",
        "outliers",
    ];
    Table::new("Peak calls a minute", headings, rows)
}

pub fn route_costs(domain: &Domain, findings: &Findings) -> Table {
    let mut timed = Vec::new();
    for (&index, tally) in &findings.by_route {
        if let Some(mean_time) = tally.mean_time() {
            let route = domain.route(index);
            timed.push((
                &route.name,
                RouteCost {
                    cost: route.cost,
                    mean_time,
                },
            ));
        }
    }
    let mut rows = Vec::new();
    if let Some(&(_, quickest)) = timed.iter().min_by_key(|(_, route)| route.mean_time) {
        for (name, route) in timed {
            let suggested = route.suggested(quickest);
            let remark = if route.is_stale(suggested) {
                "stale"
            } else {
                ""
            };
            rows.push([
                name.into(),
                remark.into(),
                Cell::Number(route.mean_time / MILLISECOND),
                route.cost.into(),
                suggested.into(),
            ]);
        }
    }
    Table::new(
        "Route costs",
        ["route", "", "mean ms", "cost", "suggested"],
        rows,
    )
}

pub fn unreadable_lines(problems: &LineProblems) -> Table {
    let rows = problems
        .examples
        .iter()
        .map(|line| [(&line.location).into(), line.cause.into()]);
    Table::new("Some unreadable lines", ["line", "cause"], rows)
}
