//! Compiles the `limits` of a domain.

use foldhash::HashSet;
use indexmap::IndexMap;
use sha2::{Digest, Sha256};

use super::attributes::{Declared, check_name};
use super::conditions::Scope;
use super::kinds;
use super::names::checked_name;
use super::raw::{RawEarn, RawLimit};
use crate::policy::allowance::Kind;
use crate::policy::attribute::AttributeType;
use crate::policy::condition::Conditions;
use crate::policy::domain::Domain;
use crate::policy::limit::{Earn, Limit, Unit};
use crate::policy::pattern::PatternCompiler;
use crate::policy::priority::Priority;
use crate::policy::quantity::{Pace, Share};
use crate::policy::read::{At, Node, Problem, Scalar, deserialize, near_miss, unknown};
use crate::policy::routing::Route;
use crate::policy::schema::AttributeId;

pub struct LimitCompiler<'a> {
    pub domain: &'a mut Domain,
    pub declared: &'a Declared,
    pub patterns: &'a mut PatternCompiler,
}

impl LimitCompiler<'_> {
    pub fn add_all(&mut self, nodes: &[Node]) -> Result<(), Problem> {
        // Header fields compare names without case, so two names must differ by more than that.
        let mut lowercase_names = HashSet::default();
        // A limit may earn from one that is further down, so `earn` is resolved last.
        let mut earners = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            let raw: RawLimit = deserialize(node).at(index)?;
            if !lowercase_names.insert(raw.name.to_lowercase()) {
                let cause = format!("limit `{}` is defined twice", &*raw.name);
                return Err(Problem::new(cause).at("name").at(index));
            }
            if let Some(earn) = raw.earn.clone() {
                earners.push((index, earn));
            }
            let limit = self.compile(index, raw).at(index)?;
            self.domain.shortlist.add(&limit);
            self.domain
                .limits
                .insert(limit.name.clone().into_bytes(), limit);
        }
        for (index, raw) in earners {
            let earn = earn(self.domain, &self.domain.limits[index], raw)
                .at("earn")
                .at(index)?;
            self.domain.limits[index].earn = Some(earn);
        }
        Ok(())
    }

    /// The limit that unknown keys share while weir cannot tell whether they are customers'. It is
    /// not among the domain's limits, so its index names none of them.
    pub fn for_unloaded_keys(&mut self, rate: Option<Pace>) -> Result<Limit, Problem> {
        let by_default = serde_json::json!({
            "name": "unloaded-keys",
            "counts": "requests",
            "rate": "1000/s",
        });
        let mut raw: RawLimit = deserialize(by_default)?;
        raw.rate = rate.or(raw.rate);
        self.compile(usize::MAX, raw)
    }

    fn compile(&mut self, index: usize, raw: RawLimit) -> Result<Limit, Problem> {
        let allowance = kinds::allowance(&raw)?;
        let name = checked_name(&raw.name).at("name")?;
        let reason = checked_name(raw.reason.as_ref().unwrap_or(&raw.name)).at("reason")?;
        let routes = match raw.routes {
            Some(names) => route_indexes(self.domain, &names.0).at("routes")?,
            None => Vec::new(),
        };
        if raw.when.is_some() && raw.when == raw.unless {
            let cause = "this is the same as `when`, so the limit never applies; leave one out";
            return Err(Problem::new(cause).at("unless"));
        }

        let mut per_names = raw.per.0;
        per_names.sort_by(|a, b| a.cmp(b));
        per_names.dedup();
        let fingerprint = fingerprint(&self.domain.name, &name, &per_names);

        let mut scope = Scope {
            schema: &mut self.domain.schema,
            declared: self.declared,
            patterns: self.patterns,
        };
        let per = attribute_ids(&mut scope, &per_names).at("per")?;
        let when = scope.optional_conditions(raw.when).at("when")?;
        let unless = scope.optional_conditions(raw.unless).at("unless")?;
        let unit = unit(&mut scope, raw.counts.as_deref(), allowance.kind).at("counts")?;
        let outcome = scope.optional_conditions(raw.outcome).at("outcome")?;
        let fair = attribute_ids(&mut scope, &raw.fair.unwrap_or_default().0).at("fair")?;
        if raw.reserve.is_some() && !matches!(unit, Unit::Attribute(_)) {
            let cause = "`reserve` estimates an attribute, so it needs `counts: NAME`";
            return Err(Problem::new(cause).at("reserve"));
        }

        let is_capacity_by_default = match allowance.kind {
            Kind::Utilisation => true,
            Kind::Deny => false,
            _ => per.is_empty(),
        };
        let max_delay = raw.max_delay.map_or(0, |span| span.0);
        let max_queue = raw.max_queue.map_or(0, |span| span.0).max(max_delay);
        let mut soft = raw.soft.unwrap_or_default().0;
        soft.sort();

        let mut limit = Limit {
            index,
            name,
            reason,
            mode: raw.mode.unwrap_or(self.domain.mode),
            fingerprint,
            capacity: raw.capacity.map_or(is_capacity_by_default, |flag| flag.0),
            per,
            routes,
            when,
            unless,
            reads: Vec::new(),
            unit,
            allowance,
            reserve: raw.reserve.map(|count| count.0),
            settle: raw.settle.map(|flag| flag.0),
            outcome,
            max_per_call: raw.max_per_call.map(|count| count.0),
            block_for: raw.block_for.map(|span| span.0),
            max_delay,
            max_queue,
            shed: shed(raw.shed.unwrap_or_default()).at("shed")?,
            fair,
            soft,
            earn: None,
        };
        limit.reads = attributes_read(&limit);
        Ok(limit)
    }
}

/// Stored keys are made from it, so it must stay as it is.
fn fingerprint(domain: &str, limit: &str, per: &[Scalar]) -> [u8; 16] {
    let mut parts = vec![domain, limit];
    parts.extend(per.iter().map(|name| &**name));
    let digest = Sha256::digest(parts.join("\n"));
    let mut fingerprint = [0; 16];
    fingerprint.copy_from_slice(&digest[..16]);
    fingerprint
}

fn attributes_read(limit: &Limit) -> Vec<AttributeId> {
    let mut reads = limit.per.clone();
    reads.extend(limit.when.iter().flat_map(Conditions::attributes));
    reads.extend(limit.unless.iter().flat_map(Conditions::attributes));
    if !limit.routes.is_empty() {
        reads.push(AttributeId::ROUTE);
    }
    if let Unit::Attribute(attribute) = limit.unit {
        reads.push(attribute);
    }
    reads.sort();
    reads.dedup();
    reads
}

fn attribute_ids(scope: &mut Scope, names: &[Scalar]) -> Result<Vec<AttributeId>, String> {
    let mut ids = Vec::new();
    for name in names {
        check_name(name, scope.declared, "for several write `[tenant, route]`")?;
        ids.push(scope.schema.add(name, AttributeType::Text));
    }
    Ok(ids)
}

fn default_unit(kind: Kind) -> Unit {
    match kind {
        Kind::Concurrent { .. } => Unit::Requests,
        Kind::Rate { .. } | Kind::Window { .. } | Kind::Quota { .. } => Unit::Cost,
        // These count nothing.
        Kind::Utilisation | Kind::Deny => Unit::Cost,
    }
}

fn unit(scope: &mut Scope, counts: Option<&str>, kind: Kind) -> Result<Unit, String> {
    const UNITS: [&str; 2] = ["cost", "requests"];
    let name = match counts {
        None => return Ok(default_unit(kind)),
        Some("cost") => return Ok(Unit::Cost),
        Some("requests") => return Ok(Unit::Requests),
        Some(name) => name,
    };
    let is_slip = name == "calls" || near_miss(name, UNITS).is_some();
    if is_slip && !scope.declared.contains(name) {
        return Err(unknown("unit", name, UNITS));
    }
    let advice = "have the caller work the amount out and send it as one attribute, as in \
        `counts: tokens`, or give a route a `cost`";
    check_name(name, scope.declared, advice)?;
    let id = scope.schema.add(name, AttributeType::Exact);
    if id.is_built_in() {
        return Err(format!(
            "`{name}` is not an amount; for a count of each value write `per: [{name}]`"
        ));
    }
    Ok(Unit::Attribute(id))
}

fn route_indexes(domain: &Domain, names: &[Scalar]) -> Result<Vec<usize>, String> {
    if names.is_empty() {
        return Err("no routes are named; for all routes leave `routes` out".into());
    }
    let mut indexes = Vec::new();
    for name in names {
        let route = domain.route_named(name.as_bytes());
        if route.name != **name {
            let declared = domain.routes().map(|route| &*route.name);
            return Err(unknown("route", name, declared.chain([Route::OTHER])));
        }
        indexes.push(route.index);
    }
    indexes.sort_unstable();
    indexes.dedup();
    Ok(indexes)
}

/// A priority that is not named may fill as much as the next one above it.
fn shed(raw: IndexMap<Priority, Share>) -> Result<[Share; 4], String> {
    let mut shares = [Share::ALL; 4];
    let mut share_above = Share::ALL;
    for priority in Priority::HIGHEST_FIRST {
        let share = raw.get(&priority).copied().unwrap_or(share_above);
        if share > share_above {
            return Err(
                "shares are at most 100%, and a lower priority cannot have a larger one".into(),
            );
        }
        shares[priority as usize] = share;
        share_above = share;
    }
    Ok(shares)
}

fn earn(domain: &Domain, limit: &Limit, raw: RawEarn) -> Result<Earn, Problem> {
    let source = domain.find_limit(&raw.from).at("from")?;
    let is_other_quota =
        source.index != limit.index && matches!(source.allowance.kind, Kind::Quota { .. });
    // Both counts are read in one step, so they must be on one shard of a cluster. All of a
    // tenant's counts are.
    let is_within_tenant = source.per.contains(&AttributeId::TENANT)
        && source.per.iter().all(|id| limit.per.contains(id));
    if !is_other_quota || !(is_within_tenant || source.per == limit.per) {
        let cause = "an allowance is earned from another `quota` limit with the same `per`, or a \
            part of it with `tenant`";
        return Err(Problem::new(cause).at("from"));
    }
    if source.is_observed() && !limit.is_observed() {
        let cause = "an enforced limit cannot earn from an observed one, which callers must never \
            notice; observe both, or enforce both";
        return Err(Problem::new(cause).at("from"));
    }
    Ok(Earn {
        from: source.index,
        each: raw.each.0,
    })
}
