//! Puts a replay's findings together, as text and as a page with charts.

use std::fmt;

use maud::{Markup, html};

use super::advice::{Advice, Peaks};
use super::callers::CallerTally;
use super::findings::Findings;
use super::log_file::LineProblems;
use super::tables;
use super::timeline::Timeline;
use crate::console::{Bar, Table, bar_chart, page};
use crate::policy::Domain;
use crate::time::UnixTime;

pub struct Report {
    /// Each count, with the words that follow it.
    totals: Vec<(u64, &'static str)>,
    timeline: Timeline,
    caller_kinds: [CallerKind; 2],
    tables: Vec<Table>,
}

/// Addresses or tenants.
struct CallerKind {
    name: &'static str,
    /// The keys with which a policy's limit picks such callers.
    limit_keys: &'static str,
    peaks: Peaks,
}

impl Report {
    pub fn new(domain: &Domain, findings: Findings, problems: &LineProblems) -> Self {
        let callers = &findings.callers;
        let peaks = callers.peaks();
        let caller_kinds = [
            CallerKind {
                name: "address",
                limit_keys: "per: [remote_address], unless: { tenant: { present: true } }",
                peaks: peaks.addresses,
            },
            CallerKind {
                name: "tenant",
                limit_keys: "per: [tenant]",
                peaks: peaks.tenants,
            },
        ];
        let mut tables = vec![
            tables::refusals_by_limit(domain, &findings),
            tables::calls_by_route(domain, &findings),
            tables::top_callers(callers, "Most refused", "refused", |tally| tally.refused),
            tables::top_callers(callers, "Newly refused", "newly refused", |tally| {
                tally.newly_refused
            }),
            tables::top_callers(
                callers,
                "Busiest callers",
                "peak a minute",
                CallerTally::peak_in_a_minute,
            ),
            tables::peak_percentiles(caller_kinds.iter().map(|kind| (kind.name, &kind.peaks))),
            tables::route_costs(domain, &findings),
            tables::unreadable_lines(problems),
        ];
        tables.retain(|table| !table.is_empty());
        Self {
            totals: totals(&findings, problems),
            timeline: findings.timeline,
            caller_kinds,
            tables,
        }
    }

    pub fn page(&self) -> String {
        let content = html! {
            section.wide.figures { @for (count, what) in &self.totals { p { b { (count) } (what) } } }
            (self.timeline_chart())
            @for kind in &self.caller_kinds {
                @if kind.peaks.callers() > 0 { (kind.chart()) }
            }
            @if let Some(limits) = self.suggested_limits() {
                section.wide { h2 { "Suggested" } pre { (limits) } }
            }
            @for table in &self.tables { (table) }
        };
        page("replay", html! { (self.period()) }, content).into_string()
    }

    fn period(&self) -> String {
        format!(
            "{} to {}",
            to_the_second(self.timeline.start),
            to_the_second(self.timeline.end)
        )
    }

    fn timeline_chart(&self) -> Markup {
        let seconds = self.timeline.bucket_seconds();
        let title = format!("Calls in each {seconds} s, with refusals in red");
        let mut bars = Vec::new();
        for (start, bucket) in self.timeline.buckets() {
            bars.push(Bar {
                label: to_the_second(start),
                total: bucket.calls,
                marked: bucket.refused,
            });
        }
        bar_chart(&title, &bars)
    }

    /// YAML to paste into a policy, if the logs named any callers.
    fn suggested_limits(&self) -> Option<String> {
        let limits: String = self
            .caller_kinds
            .iter()
            .filter_map(CallerKind::suggested_limit)
            .collect();
        if limits.is_empty() {
            return None;
        }
        Some(format!(
            "limits: # suggested, at three times the busiest ordinary caller\n{limits}"
        ))
    }
}

impl CallerKind {
    fn chart(&self) -> Markup {
        let name = self.name;
        let title =
            format!("Callers by {name} and their peak calls a minute, with outliers in red");
        bar_chart(&title, &self.peaks.histogram())
    }

    fn suggested_limit(&self) -> Option<String> {
        let Advice {
            per_minute, burst, ..
        } = self.peaks.advice()?;
        Some(format!(
            "  - {{ name: per-{}, {}, counts: requests, rate: {per_minute}/min, burst: {burst} }}\n",
            self.name, self.limit_keys
        ))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let totals: Vec<_> = self
            .totals
            .iter()
            .map(|(count, what)| format!("{count} {what}"))
            .collect();
        writeln!(f, "{}: {}\n", self.period(), totals.join(", "))?;
        for table in &self.tables {
            writeln!(f, "{table}")?;
        }
        f.write_str(&self.suggested_limits().unwrap_or_default())
    }
}

fn totals(findings: &Findings, problems: &LineProblems) -> Vec<(u64, &'static str)> {
    let mut totals = vec![(findings.calls, "calls"), (findings.refused, "refused")];
    if let Some(count) = findings.newly_refused {
        totals.push((count, "newly refused"));
    }
    let warnings = [
        (findings.unmatched, "met no limit on callers"),
        (problems.unreadable, "lines unreadable"),
        (problems.late, "lines far out of order"),
    ];
    totals.extend(warnings.into_iter().filter(|(count, _)| *count > 0));
    totals
}

fn to_the_second(time: UnixTime) -> String {
    format!("{:.0}", time.timestamp())
}
