//! Works out who is calling, which route, and on which terms.

use std::borrow::Cow;
use std::cell::OnceCell;

use super::Context;
use super::attributes::Attributes;
use super::calendar::Calendar;
use super::request::{Invalid, Request};
use crate::policy::{
    Adjustment, Allowance, AttributeId, AttributeType, Domain, Expiring, KeyDigest, Limit,
    Override, Plan, Priority, Route, Tenant, parse_address,
};
use crate::time::Micros;

pub struct Caller<'p, 'a> {
    pub domain: &'p Domain,
    pub attributes: Attributes<'a>,
    pub route: &'p Route,
    pub plan: Option<&'p Plan>,
    /// The plan that the key or the gateway named, whether or not it holds.
    pub named_plan: Option<&'p Plan>,
    pub priority: Priority,
    pub calendar: Calendar<'a>,
    pub key: KeyStatus,
    pub tenant_shard: OnceCell<usize>,
    tenant: Option<&'p Tenant>,
    overrides: &'a [(String, Expiring<Override>)],
    now: Micros,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyStatus {
    /// Also if there is no key, or an unknown one.
    Settled,
    Revoked,
    /// It may be among the keys that have not been loaded, and is its own tenant meanwhile.
    Presumed,
}

/// Where a limit's figures come from, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Limit,
    Plan,
    Tenant,
    Override,
}

impl<'p: 'a, 'a> Caller<'p, 'a> {
    pub fn identify(
        context: Context<'p, 'a>,
        domain: &'p Domain,
        request: &Request<'a>,
    ) -> Result<Self, Invalid> {
        let Context { overrides, now, .. } = context;
        let mut attributes = Attributes::read(&domain.schema, request)?;
        look_past_proxies(domain, &mut attributes);
        // Before the route, so that a `{tenant}` in the path cannot stand in for the key's.
        let key = look_up_key(context, domain, &mut attributes)?;
        let route = find_route(domain, &mut attributes)?;

        let name = attributes.get(AttributeId::TENANT);
        let tenant = name.and_then(|name| domain.tenant(name));
        let subscription = name
            .and_then(|name| overrides.subscription(&domain.name, name, now))
            .map(|given| &given.value);
        let overrides = name
            .map(|name| overrides.limits(&domain.name, name))
            .unwrap_or_default();
        let named_plan = attributes
            .get(AttributeId::PLAN)
            .and_then(|name| domain.plan_named(name));
        let named = [
            subscription.and_then(|given| given.plan.as_deref()),
            tenant.and_then(|tenant| tenant.plan.as_deref()),
        ];
        let plan = named
            .into_iter()
            .flatten()
            .find_map(|name| domain.plan_named(name.as_bytes()))
            .or(named_plan)
            .or(domain.default_plan());
        if let Some(plan) = plan {
            let sources = attributes.sources(&[AttributeId::PLAN]);
            attributes.set(
                AttributeId::PLAN,
                AttributeType::Name.normalise(plan.name.as_bytes()),
                sources,
            );
        }

        let zones = [
            subscription.map(|given| &given.time_zone),
            tenant.map(|tenant| &tenant.time_zone),
            Some(&domain.time_zone),
        ];
        let days = [
            subscription.and_then(|given| given.billing_day),
            tenant.and_then(|tenant| tenant.billing_day),
        ];
        let calendar = Calendar {
            zone: zones
                .into_iter()
                .flatten()
                .flatten()
                .next()
                .map(|zone| &zone.0),
            billing_day: days.into_iter().flatten().next().unwrap_or(1),
        };
        let by_condition = domain
            .priorities
            .iter()
            .find(|(_, when)| attributes.meet(when));
        let priority = by_condition.map_or(route.priority, |(priority, _)| *priority);
        Ok(Self {
            domain,
            attributes,
            route,
            plan,
            named_plan,
            priority,
            calendar,
            key,
            tenant_shard: OnceCell::new(),
            tenant,
            overrides,
            now,
        })
    }

    /// What a limit allows after each layer that changes it, weakest first. An override that no
    /// longer suits the limit's kind is passed over.
    pub fn layers(&self, limit: &Limit, mut visit: impl FnMut(Source, &Allowance)) -> Allowance {
        let given = self
            .overrides
            .iter()
            .find(|(name, given)| *name == limit.name && given.holds(self.now));
        let mut allowance = limit.allowance;
        visit(Source::Limit, &allowance);
        let mut apply = |source, change: Option<&Adjustment>| {
            if let Some(Ok(changed)) = change.map(|change| allowance.adjusted(change)) {
                allowance = changed;
                visit(source, &allowance);
            }
        };
        apply(
            Source::Plan,
            self.plan.and_then(|plan| plan.limits.of(limit)),
        );
        apply(
            Source::Tenant,
            self.tenant.and_then(|tenant| tenant.limits.of(limit)),
        );
        apply(
            Source::Override,
            given.map(|(_, given)| &given.value.adjustment),
        );
        allowance
    }

    pub fn allowance(&self, limit: &Limit) -> Allowance {
        self.layers(limit, |_, _| {})
    }

    pub fn is_exempt(&self) -> bool {
        self.domain
            .exempt
            .as_ref()
            .is_some_and(|exempt| self.attributes.meet(exempt))
    }

    /// Why a limit does not apply, if it does not.
    pub fn mismatch(&self, limit: &Limit) -> Option<Mismatch> {
        let (attributes, named) = (&self.attributes, limit.names_route(self.route.index));
        if !(named || limit.routes.is_empty()) {
            return Some(Mismatch::Route);
        }
        for &id in &limit.per {
            match attributes.get(id) {
                None => return Some(Mismatch::Missing(id)),
                // Or all unlisted endpoints would share one allowance.
                Some(route)
                    if id == AttributeId::ROUTE && route == Route::OTHER.as_bytes() && !named =>
                {
                    return Some(Mismatch::Route);
                }
                Some(_) => {}
            }
        }
        if limit
            .when
            .as_ref()
            .is_some_and(|when| !attributes.meet(when))
        {
            return Some(Mismatch::When);
        }
        limit
            .unless
            .as_ref()
            .is_some_and(|unless| attributes.meet(unless))
            .then_some(Mismatch::Unless)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    Exempt,
    /// A charge or a refund that gives none for this limit.
    NoAmount,
    Route,
    Missing(AttributeId),
    When,
    Unless,
}

/// Each trusted proxy vouches for the entry to its left. Anything further left is the client's
/// own claim.
fn look_past_proxies(domain: &Domain, attributes: &mut Attributes) {
    let (Some(peer), Some(chain)) = (
        attributes.get(AttributeId::ADDRESS),
        attributes.get(AttributeId::FORWARDED_FOR),
    ) else {
        return;
    };
    let mut client = peer;
    for hop in chain.rsplit(|byte| *byte == b',') {
        if !domain.trusted_proxies.contain(client) || parse_address(hop).is_none() {
            break;
        }
        client = hop;
    }
    let client = AttributeType::ADDRESS.normalise(client).into_owned();
    let sources = attributes.sources(&[AttributeId::ADDRESS, AttributeId::FORWARDED_FOR]);
    attributes.set(AttributeId::ADDRESS, client.into(), sources);
}

/// Replaces a known key by its tenant.
fn look_up_key<'a>(
    context: Context<'_, 'a>,
    domain: &'a Domain,
    attributes: &mut Attributes<'a>,
) -> Result<KeyStatus, Invalid> {
    let sent = attributes.get(AttributeId::API_KEY);
    let Some(sent) =
        sent.filter(|_| domain.schema.kind(AttributeId::API_KEY) == AttributeType::Key)
    else {
        return Ok(KeyStatus::Settled);
    };
    let digest = KeyDigest::of(sent);
    let key = match context.overrides.api_key(&domain.name, &digest) {
        Some(key) if !key.holds(context.now) => return Ok(KeyStatus::Revoked),
        Some(key) => Some(&key.value),
        None => domain.api_key(&digest),
    };
    let Some(key) = key else {
        if context.overrides.unloaded && attributes.get(AttributeId::TENANT).is_none() {
            let sources = attributes.sources(&[AttributeId::API_KEY]);
            attributes.set(
                AttributeId::TENANT,
                format!(" {digest}").into_bytes().into(),
                sources,
            );
            return Ok(KeyStatus::Presumed);
        }
        attributes.key_is_unknown = true;
        return Ok(KeyStatus::Settled);
    };
    let (tenant, sources) = (
        Cow::Borrowed(key.tenant.as_bytes()),
        attributes.sources(&[AttributeId::API_KEY]),
    );
    attributes.add(AttributeId::TENANT, tenant.clone(), sources)?;
    // Limits per key then outlive a rotation. The mark keeps an invented key from posing as the tenant.
    attributes.set(
        AttributeId::API_KEY,
        [b" ", &*tenant].concat().into(),
        sources,
    );
    if let Some(plan) = &key.plan {
        attributes.set(AttributeId::PLAN, plan.as_bytes().into(), sources);
    }
    Ok(if key.revoked {
        KeyStatus::Revoked
    } else {
        KeyStatus::Settled
    })
}

fn find_route<'p: 'a, 'a>(
    domain: &'p Domain,
    attributes: &mut Attributes<'a>,
) -> Result<&'p Route, Invalid> {
    let mut matched = 0;
    let sources = attributes.sources(&[AttributeId::METHOD, AttributeId::PATH]);
    if let Some(path) = attributes.as_sent(AttributeId::PATH) {
        let found = domain.match_path(attributes.get(AttributeId::METHOD), path);
        let found =
            found.ok_or_else(|| Invalid("servers would differ on what the path means".into()))?;
        let path_sources = attributes.sources(&[AttributeId::PATH]);
        for (id, value) in found.captures() {
            // An invented key must not let its sender pick a tenant.
            if id != AttributeId::TENANT || !attributes.key_is_unknown {
                attributes.fill(id, value, path_sources);
            }
        }
        if domain.reads_path {
            attributes.set(
                AttributeId::PATH,
                found.canonical_path().into(),
                path_sources,
            );
        }
        matched = found.route().unwrap_or(0);
    }
    if let Some(name) = attributes.get(AttributeId::ROUTE) {
        return Ok(domain.route_named(name));
    }
    let route = domain.route(matched);
    attributes.set(AttributeId::ROUTE, route.name.as_bytes().into(), sources);
    Ok(route)
}
