//! The tables of an explained call.

use super::table::Table;
use crate::engine::Explanation;
use crate::policy::LimitMode;

pub fn explanation(explanation: &Explanation) -> [Table; 3] {
    [
        call_facts(explanation),
        applied_limits(explanation),
        skipped_limits(explanation),
    ]
}

fn call_facts(explanation: &Explanation) -> Table {
    let mut rows = vec![
        ["route".into(), (&explanation.route).into()],
        // As text, so that the column aligns left.
        ["cost".into(), (&explanation.cost.to_string()).into()],
    ];
    if let Some(plan) = &explanation.plan {
        rows.push(["plan".into(), plan.into()]);
    }
    rows.push(["priority".into(), (&explanation.priority).into()]);
    if let Some(refusal) = &explanation.refusal {
        rows.push(["never passes".into(), refusal.into()]);
    }
    if !explanation.unread.is_empty() {
        rows.push([
            "read by nothing".into(),
            (&explanation.unread.join(", ")).into(),
        ]);
    }
    Table::new("The call", ["fact", "value"], rows)
}

fn applied_limits(explanation: &Explanation) -> Table {
    let mut rows = Vec::new();
    for limit in &explanation.limits {
        let Some(counts) = limit.counts else { continue };
        let mode = if limit.observed {
            LimitMode::Observe
        } else {
            LimitMode::Enforce
        };
        rows.push([
            (&limit.name).into(),
            (&limit.allows).into(),
            mode.name().into(),
            counts.into(),
            limit.remaining.into(),
        ]);
    }
    let headings = ["limit", "allows", "mode", "counts", "remaining"];
    Table::new("Limits that apply", headings, rows)
}

fn skipped_limits(explanation: &Explanation) -> Table {
    let mut rows = Vec::new();
    for limit in &explanation.limits {
        if let Some(why_not) = &limit.why_not {
            rows.push([(&limit.name).into(), why_not.into()]);
        }
    }
    Table::new("Limits that do not", ["limit", "why"], rows)
}
