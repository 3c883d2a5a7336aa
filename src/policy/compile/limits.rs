//! Compiles the `limits` of a domain.

use foldhash::HashSet;
use indexmap::IndexMap;
use sha2::{Digest, Sha256};
use yaml_serde::Value;

use super::raw::{RawEarn, RawLimit};
use super::{conditions, name};
use crate::policy::allowance::{Adjustment, Allowance, Cycle, Figures, Kind};
use crate::policy::attribute::{AttributeId, AttributeType, Schema};
use crate::policy::condition::Conditions;
use crate::policy::domain::{Domain, Priority};
use crate::policy::limit::{Earn, Limit, Unit};
use crate::policy::quantity::{Share, Span};
use crate::policy::read::{At, Flag, Problem, Scalar, ScalarOrMap, shaped, unknown};
use crate::policy::routing::router::Route;
use crate::time::{Micros, SECOND};

const DEFAULT_HOLD: Micros = 60 * SECOND;

pub fn add_all(domain: &mut Domain, written: Vec<RawLimit>) -> Result<(), Problem> {
    let (mut names, mut earners) = (HashSet::default(), Vec::new());
    for (index, mut written) in written.into_iter().enumerate() {
        // Header fields compare the names without case.
        if !names.insert(written.name.to_lowercase()) {
            return Err(
                Problem::new(format!("limit `{}` is defined twice", &*written.name))
                    .at("name")
                    .at(index),
            );
        }
        let allowance = allowance(&written).at(index)?;
        refuse_misplaced_keys(&written, allowance).at(index)?;
        earners.extend(written.earn.take().map(|earn| (index, earn)));
        let limit = compile(domain, index, written, allowance).at(index)?;
        domain.shortlist.add(&limit);
        domain.limits.insert(limit.name.clone().into_bytes(), limit);
    }
    for (index, written) in earners {
        let earn = earn(domain, &domain.limits[index], written)
            .at("earn")
            .at(index)?;
        domain.limits[index].earn = Some(earn);
    }
    Ok(())
}

/// The ceiling that unknown keys share while it cannot be told whether they are customers'.
pub fn for_unloaded_keys(domain: &mut Domain, rate: Option<Scalar>) -> Result<Limit, Problem> {
    let entries = [
        ("name", "unloaded-keys"),
        ("counts", "requests"),
        ("rate", rate.as_deref().unwrap_or("1000/s")),
    ];
    let written = shaped(Value::Mapping(
        entries
            .into_iter()
            .map(|(key, value)| (key.into(), value.into()))
            .collect(),
    ))?;
    let allowance = allowance(&written)?;
    compile(domain, usize::MAX, written, allowance)
}

fn allowance(written: &RawLimit) -> Result<Allowance, Problem> {
    let RawLimit {
        rate,
        window,
        quota,
        concurrent,
        burst,
        overage,
        ..
    } = *written;
    let figures = Adjustment::try_from(ScalarOrMap::Map(Figures {
        rate,
        window,
        quota,
        concurrent,
        burst,
        overage,
    }))?;
    // The figures fill in the zeros.
    let (count, kind) = match (written.deny.0, written.utilisation.0) {
        (true, true) => return Err(Problem::new("a limit is either `deny` or `utilisation`")),
        (true, _) => (0, Kind::Deny),
        (_, true) => (u64::from(Share::ALL.0), Kind::Utilisation),
        _ if rate.is_some() => (
            0,
            Kind::Rate {
                period: 0,
                burst: 0,
            },
        ),
        _ if window.is_some() => (
            0,
            Kind::Window {
                length: 0,
                style: written.style.unwrap_or_default(),
            },
        ),
        _ if quota.is_some() => (
            0,
            Kind::Quota {
                cycle: Cycle::Day,
                overage: 0,
                overage_share: 0,
            },
        ),
        _ if concurrent.is_some() => (
            0,
            Kind::Concurrent {
                hold: written.hold.map_or(DEFAULT_HOLD, |span| span.0),
            },
        ),
        _ => {
            return Err(Problem::new(
                "a limit needs one of `rate`, `window`, `quota`, `concurrent`, `utilisation` and `deny`",
            ));
        }
    };
    let blank = Allowance { count, kind };
    blank.adjusted(&figures).at(blank.key())
}

/// A key that would be ignored is a mistake, and so is a pair that cannot work together.
fn refuse_misplaced_keys(written: &RawLimit, allowance: Allowance) -> Result<(), Problem> {
    const COUNTED: &[&str] = &["rate", "window", "quota"];
    const SIZED: &[&str] = &["rate", "window", "quota", "concurrent"];
    let homes: [(&str, bool, &[&str]); 14] = [
        ("style", written.style.is_some(), &["window"]),
        ("hold", written.hold.is_some(), &["concurrent"]),
        ("counts", written.counts.is_some(), SIZED),
        ("max_per_call", written.max_per_call.is_some(), SIZED),
        ("reserve", written.reserve.is_some(), COUNTED),
        ("settle", written.settle.is_some(), COUNTED),
        ("outcome", written.outcome.is_some(), COUNTED),
        ("block_for", written.block_for.is_some(), SIZED),
        ("max_delay", written.max_delay.is_some(), &["rate"]),
        ("max_queue", written.max_queue.is_some(), &["rate"]),
        (
            "shed",
            written.shed.is_some(),
            &["rate", "window", "concurrent", "utilisation"],
        ),
        ("fair", written.fair.is_some(), &["rate", "concurrent"]),
        ("soft", written.soft.is_some(), &["quota"]),
        ("earn", written.earn.is_some(), &["window", "quota"]),
    ];
    let kind = allowance.key();
    if let Some((key, _, homes)) = homes
        .iter()
        .find(|(_, given, homes)| *given && !homes.contains(&kind))
    {
        let cause = format!(
            "`{key}` goes with `{}`, and this is a `{kind}` limit",
            homes.join("` or `")
        );
        return Err(Problem::new(cause).at(*key));
    }

    let given = |key: &str| {
        homes
            .iter()
            .any(|(other, given, _)| *other == key && *given)
    };
    let clashes = [
        ("block_for", "shed"),
        ("block_for", "fair"),
        ("fair", "max_delay"),
        ("fair", "max_queue"),
        ("earn", "shed"),
    ];
    if let Some((first, second)) = clashes
        .into_iter()
        .find(|(first, second)| given(first) && given(second))
    {
        return Err(Problem::new(format!(
            "`{first}` and `{second}` do not go together; write two limits"
        ))
        .at(second));
    }
    let cause = if given("earn") && written.overage.is_some() {
        "an earned allowance has no `overage`"
    } else if given("outcome") && written.settle == Some(Flag(false)) {
        "a limit with `outcome` is always settled"
    } else if written.utilisation.0 && !given("shed") {
        "a `utilisation` limit needs `shed`, as in `shed: { low: 70%, normal: 90% }`"
    } else {
        return Ok(());
    };
    Err(Problem::new(cause))
}

fn compile(
    domain: &mut Domain,
    index: usize,
    written: RawLimit,
    allowance: Allowance,
) -> Result<Limit, Problem> {
    let routes = written
        .routes
        .map(|names| route_indexes(domain, &names.0))
        .transpose()
        .at("routes")?;
    let schema = &mut domain.schema;
    let mut per_names = written.per.0;
    per_names.sort_by(|a, b| a.cmp(b));
    per_names.dedup();
    let per = attribute_ids(schema, &per_names).at("per")?;
    let when = conditions(written.when, schema).at("when")?;
    let unless = conditions(written.unless, schema).at("unless")?;
    let unit = match written.counts.as_deref() {
        None if matches!(allowance.kind, Kind::Concurrent { .. }) => Unit::Requests,
        None | Some("cost") => Unit::Cost,
        Some("requests") => Unit::Requests,
        Some(near) if ["request", "costs", "calls"].contains(&near) => {
            return Err(Problem::new(unknown("unit", near, ["cost", "requests"])).at("counts"));
        }
        Some(attribute) => Unit::Attribute(schema.add(attribute, AttributeType::Exact)),
    };
    if written.reserve.is_some() && !matches!(unit, Unit::Attribute(_)) {
        return Err(
            Problem::new("`reserve` estimates an attribute, so it needs `counts: NAME`")
                .at("reserve"),
        );
    }

    let mut reads = per.clone();
    reads.extend(when.iter().chain(&unless).flat_map(Conditions::attributes));
    reads.extend(routes.is_some().then_some(AttributeId::ROUTE));
    if let Unit::Attribute(attribute) = unit {
        reads.push(attribute);
    }
    reads.sort();
    reads.dedup();

    let mut fingerprint = [0; 16];
    let parts = [&*domain.name, &*written.name]
        .into_iter()
        .chain(per_names.iter().map(|name| &**name));
    fingerprint.copy_from_slice(&Sha256::digest(parts.collect::<Vec<_>>().join("\n"))[..16]);
    let mut soft = written.soft.unwrap_or_default().0;
    soft.sort();
    let span = |span: Option<Span>| span.map(|span| span.0);
    let by_default =
        (per.is_empty() && allowance.kind != Kind::Deny) || allowance.kind == Kind::Utilisation;
    Ok(Limit {
        index,
        name: name(&written.name).at("name")?,
        reason: name(written.reason.as_ref().unwrap_or(&written.name)).at("reason")?,
        mode: written.mode.unwrap_or(domain.mode),
        fingerprint,
        capacity: written.capacity.map_or(by_default, |flag| flag.0),
        per,
        routes: routes.unwrap_or_default(),
        when,
        unless,
        reads,
        unit,
        allowance,
        reserve: written.reserve.map(|count| count.0),
        settle: written.settle.map(|flag| flag.0),
        outcome: conditions(written.outcome, schema).at("outcome")?,
        max_per_call: written.max_per_call.map(|count| count.0),
        block_for: span(written.block_for),
        max_delay: span(written.max_delay).unwrap_or(0),
        max_queue: span(written.max_queue)
            .max(span(written.max_delay))
            .unwrap_or(0),
        shed: shed(written.shed.unwrap_or_default()).at("shed")?,
        fair: attribute_ids(schema, &written.fair.unwrap_or_default().0).at("fair")?,
        soft,
        earn: None,
    })
}

fn attribute_ids(schema: &mut Schema, names: &[Scalar]) -> Result<Vec<AttributeId>, String> {
    if let Some(name) = names
        .iter()
        .find(|name| name.is_empty() || name.contains([' ', ',']))
    {
        return Err(format!(
            "`{}` is not an attribute's name; for several write `[tenant, route]`",
            &**name
        ));
    }
    Ok(names
        .iter()
        .map(|name| schema.add(name, AttributeType::Text))
        .collect())
}

fn route_indexes(domain: &Domain, names: &[Scalar]) -> Result<Vec<usize>, String> {
    let mut indexes = Vec::new();
    for name in names {
        let route = domain.route_named(name.as_bytes());
        if route.name != **name {
            return Err(unknown(
                "route",
                name,
                domain
                    .routes()
                    .map(|route| &*route.name)
                    .chain([Route::OTHER]),
            ));
        }
        indexes.push(route.index);
    }
    indexes.sort_unstable();
    indexes.dedup();
    if indexes.is_empty() {
        Err("no routes are named; for all routes leave `routes` out".into())
    } else {
        Ok(indexes)
    }
}

/// A priority that is not named may fill as much as the next one above it.
fn shed(written: IndexMap<Priority, Share>) -> Result<[Share; 4], String> {
    let (mut shares, mut above) = ([Share::ALL; 4], Share::ALL);
    for priority in [
        Priority::Critical,
        Priority::High,
        Priority::Normal,
        Priority::Low,
    ] {
        let share = written.get(&priority).copied().unwrap_or(above);
        if share > above {
            return Err(
                "shares are at most 100%, and a lower priority cannot have a larger one".into(),
            );
        }
        (shares[priority as usize], above) = (share, share);
    }
    Ok(shares)
}

fn earn(domain: &Domain, limit: &Limit, written: RawEarn) -> Result<Earn, Problem> {
    let source = domain.find_limit(&written.from).at("from")?;
    let counted = matches!(source.allowance.kind, Kind::Quota { .. });
    // Then both counts are on one shard of a cluster.
    let is_part = source.per.contains(&AttributeId::TENANT)
        && source.per.iter().all(|id| limit.per.contains(id));
    if source.index == limit.index || !counted || !(is_part || source.per == limit.per) {
        let cause = "an allowance is earned from another `quota` limit with the same `per`, or a part of it with `tenant`";
        return Err(Problem::new(cause).at("from"));
    }
    Ok(Earn {
        from: source.index,
        each: written.each.0,
    })
}
