//! Puts a replay's findings into words, tables and plots.

use std::cmp::Reverse;
use std::fmt::{self, Write};

use maud::html;

use super::findings::{CallerTally, Findings};
use super::logs::Reading;
use crate::console::{Table, columns, page};
use crate::policy::Domain;
use crate::time::{MILLISECOND, SECOND, timestamp};

const CALLERS_SHOWN: usize = 20;
/// In the order of [`Findings::peaks`]: the callers' name, and the keys of a limit on them.
const GROUPS: [(&str, &str); 2] = [
    (
        "address",
        "per: [remote_address], unless: { tenant: { present: true } }",
    ),
    ("tenant", "per: [tenant]"),
];

pub struct Report {
    findings: Findings,
    figures: Vec<(u64, &'static str)>,
    tables: Vec<Table>,
    /// YAML.
    suggestion: String,
}

impl Report {
    pub fn new(domain: &Domain, mut findings: Findings, reading: Reading, compares: bool) -> Self {
        for (who, caller) in &findings.callers {
            findings.peaks[usize::from(who.is_tenant)].add(caller);
        }
        let mut figures = vec![(findings.calls, "calls"), (findings.refused, "refused")];
        figures.extend(compares.then_some((findings.newly_refused, "newly refused")));
        let troubles = [
            (findings.unmatched, "met no limit on callers"),
            (reading.unreadable, "lines unreadable"),
            (reading.late, "lines far out of order"),
        ];
        figures.extend(troubles.into_iter().filter(|(count, _)| *count > 0));

        let by_limit = findings.by_limit.iter().map(|(&(limit, cause), &calls)| {
            let name = limit
                .and_then(|index| domain.limit(index))
                .map_or("", |limit| &limit.name);
            [name.into(), cause.into(), calls.into()]
        });
        let by_route = findings.by_route.iter().map(|(index, route)| {
            [
                (&domain.route(*index).name).into(),
                route.calls.into(),
                route.refused.into(),
            ]
        });
        let unreadable = reading
            .examples
            .iter()
            .map(|(place, cause)| [place.into(), cause.into()]);
        let mut tables = vec![
            Table::new("Refused by limit", ["limit", "reason", "refused"], by_limit),
            Table::new("By route", ["route", "calls", "refused"], by_route),
            callers(&findings, "Most refused", "refused", |caller| {
                caller.refused
            }),
            callers(&findings, "Newly refused", "newly refused", |caller| {
                caller.newly_refused
            }),
            callers(&findings, "Busiest callers", "peak a minute", |caller| {
                caller.minute.highest
            }),
            peaks(&findings),
            costs(domain, &findings),
            Table::new("Some unreadable lines", ["line", "cause"], unreadable),
        ];
        tables.retain(|table| !table.is_empty());
        Self {
            suggestion: suggestion(&findings),
            findings,
            figures,
            tables,
        }
    }

    pub fn page(&self) -> String {
        let Findings {
            first,
            last,
            timeline,
            zoom,
            peaks,
            ..
        } = &self.findings;
        let time = |time| format!("{:.0}", timestamp(time));
        let spans = (0..)
            .zip(timeline)
            .map(|(place, &(calls, refused)): (u64, _)| {
                (time(first + (place << zoom) * SECOND), calls, refused)
            });
        let content = html! {
            section.wide.figures { @for (count, what) in &self.figures { p { b { (count) } (what) } } }
            (columns(&format!("Calls in each {} s, with refusals in red", 1_u64 << zoom), &spans.collect::<Vec<_>>()))
            @for ((name, _), peaks) in GROUPS.iter().zip(peaks).filter(|(_, peaks)| peaks.callers() > 0) {
                (columns(&format!("Callers by {name} and their peak calls a minute, with outliers in red"), &peaks.histogram()))
            }
            @if !self.suggestion.is_empty() { section.wide { h2 { "Suggested" } pre { (self.suggestion) } } }
            @for table in &self.tables { (table) }
        };
        page(
            "replay",
            html! { (time(*first)) " to " (time(*last)) },
            content,
        )
        .into_string()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let figures: Vec<_> = self
            .figures
            .iter()
            .map(|(count, what)| format!("{count} {what}"))
            .collect();
        writeln!(
            f,
            "{:.0} to {:.0}: {}\n",
            timestamp(self.findings.first),
            timestamp(self.findings.last),
            figures.join(", ")
        )?;
        self.tables
            .iter()
            .try_for_each(|table| writeln!(f, "{table}"))?;
        f.write_str(&self.suggestion)
    }
}

fn callers(
    findings: &Findings,
    title: &str,
    heading: &'static str,
    figure: fn(&CallerTally) -> u64,
) -> Table {
    let mut callers: Vec<_> = findings
        .callers
        .iter()
        .filter(|(_, caller)| figure(caller) > 0)
        .collect();
    callers.sort_unstable_by_key(|(who, caller)| (Reverse(figure(caller)), *who));
    let rows = callers
        .into_iter()
        .take(CALLERS_SHOWN)
        .map(|(who, caller)| {
            [
                (&String::from_utf8_lossy(&who.name)).into(),
                caller.calls.into(),
                figure(caller).into(),
            ]
        });
    Table::new(title, ["caller", "calls", heading], rows)
}

fn peaks(findings: &Findings) -> Table {
    let rows = GROUPS
        .iter()
        .zip(&findings.peaks)
        .filter_map(|((name, _), peaks)| {
            let (advice, [median, ninetieth, top, highest]) = (
                peaks.advice()?,
                [50, 90, 99, 100].map(|percent| peaks.percentile(percent).into()),
            );
            Some([
                name.into(),
                peaks.callers().into(),
                median,
                ninetieth,
                top,
                advice.busiest_ordinary.into(),
                highest,
                advice.outliers.into(),
            ])
        });
    Table::new(
        "Peak calls a minute",
        [
            "by",
            "callers",
            "median",
            "p90",
            "p99",
            "busiest ordinary",
            "highest",
            "outliers",
        ],
        rows,
    )
}

/// The quickest route keeps its cost, and the others cost as many times more as they take longer.
fn costs(domain: &Domain, findings: &Findings) -> Table {
    let timed: Vec<_> = findings
        .by_route
        .iter()
        .filter_map(|(index, route)| Some((domain.route(*index), route.mean_time()?)))
        .collect();
    let quickest = timed.iter().min_by_key(|(_, time)| *time);
    let unit = quickest.map_or(1.0, |(route, time)| *time as f64 / route.cost.max(1) as f64);
    let rows = timed.iter().map(|(route, time)| {
        let suggested = (*time as f64 / unit).round() as u64;
        let is_stale = suggested.max(route.cost) > 2 * suggested.min(route.cost).max(1);
        [
            (&route.name).into(),
            if is_stale { "stale" } else { "" }.into(),
            (time / MILLISECOND).into(),
            route.cost.into(),
            suggested.into(),
        ]
    });
    Table::new(
        "Route costs",
        ["route", "", "mean ms", "cost", "suggested"],
        rows,
    )
}

fn suggestion(findings: &Findings) -> String {
    let mut limits = String::new();
    for ((name, keys), advice) in GROUPS
        .iter()
        .zip(&findings.peaks)
        .filter_map(|(group, peaks)| Some((group, peaks.advice()?)))
    {
        let _ = writeln!(
            limits,
            "  - {{ name: per-{name}, {keys}, counts: requests, rate: {}/min, burst: {} }}",
            advice.per_minute, advice.burst
        );
    }
    if limits.is_empty() {
        limits
    } else {
        format!("limits: # suggested, at three times the busiest ordinary caller\n{limits}")
    }
}
