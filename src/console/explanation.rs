//! The tables of an explained call.

use super::Table;
use crate::engine::Explanation;
use crate::policy::LimitMode;

pub fn explanation(explanation: &Explanation) -> [Table; 3] {
    let Explanation {
        route,
        cost,
        plan,
        priority,
        refusal,
        unread,
        limits,
    } = explanation;
    let facts = [
        ("route", Some(route.clone())),
        ("cost", Some(cost.to_string())),
        ("plan", plan.clone()),
        ("priority", Some(priority.clone())),
        ("never passes", refusal.clone()),
        (
            "read by nothing",
            (!unread.is_empty()).then(|| unread.join(", ")),
        ),
    ];
    let facts = facts
        .into_iter()
        .filter_map(|(name, value)| Some([name.into(), (&value?).into()]));
    let applying = limits
        .iter()
        .filter(|limit| limit.counts.is_some())
        .map(|limit| {
            let mode = if limit.observed {
                LimitMode::Observe
            } else {
                LimitMode::Enforce
            };
            [
                (&limit.name).into(),
                (&limit.allows).into(),
                mode.name().into(),
                limit.counts.into(),
                limit.remaining.into(),
            ]
        });
    let others = limits
        .iter()
        .filter_map(|limit| Some([(&limit.name).into(), limit.why_not.as_ref()?.into()]));
    [
        Table::new("The call", ["fact", "value"], facts),
        Table::new(
            "Limits that apply",
            ["limit", "allows", "mode", "counts", "remaining"],
            applying,
        ),
        Table::new("Limits that do not", ["limit", "why"], others),
    ]
}
