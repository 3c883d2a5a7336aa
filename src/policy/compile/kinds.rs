//! Works out a limit's kind and allowance, and which other keys go with that kind.

use super::raw::RawLimit;
use crate::policy::adjustment::{Adjustment, Figures};
use crate::policy::allowance::{Allowance, Kind};
use crate::policy::period::Cycle;
use crate::policy::quantity::Share;
use crate::policy::read::{At, Flag, Problem};
use crate::time::{Micros, SECOND};

const DEFAULT_HOLD: Micros = 60 * SECOND;

/// The kinds that count use over time.
const COUNTED: &[&str] = &["rate", "window", "quota"];
/// The kinds that have a size.
const SIZED: &[&str] = &["rate", "window", "quota", "concurrent"];
const SHEDDING: &[&str] = &["rate", "window", "concurrent", "utilisation"];

/// Pairs of keys that one limit cannot have.
const CLASHES: [(&str, &str); 5] = [
    ("block_for", "shed"),
    ("block_for", "fair"),
    ("fair", "max_delay"),
    ("fair", "max_queue"),
    ("earn", "shed"),
];

/// A limit's own figures are read as an adjustment to a blank allowance. So a limit, a plan and an
/// override all accept the same figures, and word their errors alike.
pub fn allowance(raw: &RawLimit) -> Result<Allowance, Problem> {
    let figures = Adjustment::of_figures(Figures {
        rate: raw.rate,
        window: raw.window,
        quota: raw.quota,
        concurrent: raw.concurrent,
        burst: raw.burst,
        overage: raw.overage,
    })?;
    let blank = blank_allowance(raw)?;
    let allowance = blank.adjusted(&figures).at(blank.key())?;
    refuse_misplaced_keys(raw, allowance.key())?;
    Ok(allowance)
}

/// The allowance of the one kind whose key the limit has, still without the limit's figures.
fn blank_allowance(raw: &RawLimit) -> Result<Allowance, Problem> {
    let rate = Kind::Rate {
        period: 0,
        burst: 0,
    };
    let window = Kind::Window {
        length: 0,
        style: raw.style.unwrap_or_default(),
    };
    let quota = Kind::Quota {
        cycle: Cycle::Day,
        overage: 0,
        overage_share: 0,
    };
    let concurrent = Kind::Concurrent {
        hold: raw.hold.map_or(DEFAULT_HOLD, |span| span.0),
    };
    // Every kind, with whether the limit has its key, and its count unless the figures give one.
    let kinds = [
        (raw.rate.is_some(), rate, 0),
        (raw.window.is_some(), window, 0),
        (raw.quota.is_some(), quota, 0),
        (raw.concurrent.is_some(), concurrent, 0),
        (raw.utilisation.0, Kind::Utilisation, Share::ALL.0.into()),
        (raw.deny.0, Kind::Deny, 0),
    ];
    let kinds = kinds.map(|(has_key, kind, count)| (has_key, Allowance { count, kind }));

    let mut written = kinds.iter().filter(|(has_key, _)| *has_key);
    match (written.next(), written.next()) {
        (Some((_, blank)), None) => Ok(*blank),
        (Some((_, first)), Some((_, second))) => Err(Problem::new(format!(
            "a limit is either `{}` or `{}`; write two limits for both",
            first.key(),
            second.key()
        ))),
        (None, _) => {
            let [others @ .., last] = kinds.map(|(_, blank)| blank.key());
            let others = others.join("`, `");
            Err(Problem::new(format!(
                "a limit needs one of `{others}` and `{last}`"
            )))
        }
    }
}

/// A key that would be ignored is a mistake, and so is a pair that cannot work together.
fn refuse_misplaced_keys(raw: &RawLimit, kind: &str) -> Result<(), Problem> {
    // Each key, whether the limit has it, and the kinds that it goes with.
    let keys: [(&str, bool, &[&str]); 14] = [
        ("style", raw.style.is_some(), &["window"]),
        ("hold", raw.hold.is_some(), &["concurrent"]),
        ("counts", raw.counts.is_some(), SIZED),
        ("max_per_call", raw.max_per_call.is_some(), SIZED),
        ("reserve", raw.reserve.is_some(), COUNTED),
        ("settle", raw.settle.is_some(), COUNTED),
        ("outcome", raw.outcome.is_some(), COUNTED),
        ("block_for", raw.block_for.is_some(), SIZED),
        ("max_delay", raw.max_delay.is_some(), &["rate"]),
        ("max_queue", raw.max_queue.is_some(), &["rate"]),
        ("shed", raw.shed.is_some(), SHEDDING),
        ("fair", raw.fair.is_some(), &["rate", "concurrent"]),
        ("soft", raw.soft.is_some(), &["quota"]),
        ("earn", raw.earn.is_some(), &["window", "quota"]),
    ];
    let mut present = Vec::new();
    for (key, is_present, kinds) in keys {
        if !is_present {
            continue;
        }
        if !kinds.contains(&kind) {
            let kinds = kinds.join("` or `");
            let cause = format!("`{key}` goes with `{kinds}`, and this is a `{kind}` limit");
            return Err(Problem::new(cause).at(key));
        }
        present.push(key);
    }

    for (first, second) in CLASHES {
        if present.contains(&first) && present.contains(&second) {
            let cause = format!("`{first}` and `{second}` do not go together; write two limits");
            return Err(Problem::new(cause).at(second));
        }
    }
    if raw.earn.is_some() && raw.overage.is_some() {
        return Err(Problem::new("an earned allowance has no `overage`"));
    }
    if raw.outcome.is_some() && raw.settle == Some(Flag(false)) {
        return Err(Problem::new("a limit with `outcome` is always settled"));
    }
    if raw.utilisation.0 && raw.shed.is_none() {
        return Err(Problem::new(
            "a `utilisation` limit needs `shed`, as in `shed: { low: 70%, normal: 90% }`",
        ));
    }
    Ok(())
}
