//! Works out who is calling, on which route, and on which terms.

use std::borrow::Cow;
use std::cell::OnceCell;

use super::attributes::Attributes;
use super::calendar::Calendar;
use super::context::Context;
use super::proxies::client_behind;
use super::request::{Invalid, Request};
use crate::policy::{
    Allowance, AttributeId, AttributeType, Domain, Expiring, KeyDigest, Limit, Override, Plan,
    Priority, Route, Subscription, Tenant,
};
use crate::time::UnixTime;

/// Starts the values that weir makes up for `tenant` and `api_key`. Values that callers send are
/// trimmed, so none of those can pose as one of these.
pub const DERIVED_VALUE_MARK: &[u8] = b" ";

pub struct Caller<'p, 'a> {
    pub domain: &'p Domain,
    pub attributes: Attributes<'a>,
    pub route: &'p Route,
    pub plan: Option<&'p Plan>,
    /// The plan that the key or the gateway named, even if the tenant's own outranks it.
    pub named_plan: Option<&'p Plan>,
    pub priority: Priority,
    pub calendar: Calendar<'a>,
    pub key: KeyStatus,
    /// Worked out for the first limit per tenant, and kept for the others.
    pub tenant_shard: OnceCell<usize>,
    tenant: Option<&'p Tenant>,
    /// By the limit's name.
    overrides: &'a [(String, Expiring<Override>)],
    now: UnixTime,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyStatus {
    /// The key is good or unknown, or there is none.
    Resolved,
    Revoked,
    /// The keys that were set at run time have not been loaded, and this may be one of them.
    /// Meanwhile it is a tenant of its own.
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
        let now = context.now.unix();
        let mut attributes = Attributes::read(domain, request)?;
        look_past_proxies(domain, &mut attributes);
        // The key comes before the route, so that a `{tenant}` in the path cannot replace the key's.
        let key = look_up_key(context, domain, &mut attributes)?;
        let route = find_route(domain, &mut attributes)?;

        let mut tenant = None;
        let mut subscription = None;
        let mut overrides: &[_] = &[];
        if let Some(name) = attributes.get(AttributeId::TENANT) {
            tenant = domain.tenant(name);
            let setting = context.overrides.subscription(&domain.name, name, now);
            subscription = setting.map(|setting| &setting.value);
            overrides = context.overrides.limits(&domain.name, name);
        }

        let plan_attribute = attributes.get(AttributeId::PLAN);
        let named_plan = plan_attribute.and_then(|name| domain.plan_named(name));
        let plan = tenants_plan(domain, subscription, tenant)
            .or(named_plan)
            .or(domain.default_plan());
        if let Some(plan) = plan {
            let name = AttributeType::Name.normalise(plan.name.as_bytes());
            let descriptors = attributes.descriptors_of(&[AttributeId::PLAN]);
            attributes.set(AttributeId::PLAN, name, descriptors);
        }

        let mut priorities = domain.priorities.iter();
        let by_condition = priorities.find(|(_, conditions)| attributes.meet(conditions));
        Ok(Self {
            domain,
            route,
            plan,
            named_plan,
            priority: by_condition.map_or(route.priority, |(priority, _)| *priority),
            calendar: calendar(domain, subscription, tenant),
            attributes,
            key,
            tenant_shard: OnceCell::new(),
            tenant,
            overrides,
            now,
        })
    }

    /// What a limit allows this caller.
    pub fn allowance(&self, limit: &Limit) -> Allowance {
        self.allowance_by_layers(limit, |_, _| {})
    }

    /// As [`Self::allowance`], showing `visit` the result after each layer that changes it.
    pub fn allowance_by_layers(
        &self,
        limit: &Limit,
        mut visit: impl FnMut(Source, &Allowance),
    ) -> Allowance {
        let mut overrides = self.overrides.iter();
        let set_at_run_time = overrides
            .find(|(name, setting)| *name == limit.name && setting.holds(self.now))
            .map(|(_, setting)| &setting.value.adjustment);
        let by_plan = self.plan.and_then(|plan| plan.limits.of(limit));
        let by_tenant = self.tenant.and_then(|tenant| tenant.limits.of(limit));

        let mut allowance = limit.allowance;
        visit(Source::Limit, &allowance);
        for (source, adjustment) in [
            (Source::Plan, by_plan),
            (Source::Tenant, by_tenant),
            (Source::Override, set_at_run_time),
        ] {
            // An override fails here if a reload has changed the limit's kind, and is passed over.
            if let Some(adjustment) = adjustment
                && let Ok(adjusted) = allowance.adjusted(adjustment)
            {
                allowance = adjusted;
                visit(source, &allowance);
            }
        }
        allowance
    }

    pub fn is_exempt(&self) -> bool {
        let exempt = self.domain.exempt.as_ref();
        exempt.is_some_and(|conditions| self.attributes.meet(conditions))
    }
}

/// The plan that was set at run time, or else the one in the file. An unknown name is passed over.
fn tenants_plan<'p>(
    domain: &'p Domain,
    subscription: Option<&Subscription>,
    tenant: Option<&Tenant>,
) -> Option<&'p Plan> {
    let find = |name: &Option<String>| domain.plan_named(name.as_ref()?.as_bytes());
    let set_at_run_time = subscription.and_then(|subscription| find(&subscription.plan));
    set_at_run_time.or_else(|| find(&tenant?.plan))
}

fn calendar<'a>(
    domain: &'a Domain,
    subscription: Option<&'a Subscription>,
    tenant: Option<&'a Tenant>,
) -> Calendar<'a> {
    let zone = subscription
        .and_then(|subscription| subscription.time_zone.as_ref())
        .or(tenant.and_then(|tenant| tenant.time_zone.as_ref()))
        .or(domain.time_zone.as_ref());
    let billing_day = subscription
        .and_then(|subscription| subscription.billing_day)
        .or(tenant.and_then(|tenant| tenant.billing_day));
    Calendar {
        zone: zone.map(|zone| &zone.0),
        billing_day: billing_day.unwrap_or(1),
    }
}

/// Replaces `remote_address` by the client's, if `forwarded_for` leads to another.
fn look_past_proxies(domain: &Domain, attributes: &mut Attributes) {
    let Some(peer) = attributes.get(AttributeId::ADDRESS) else {
        return;
    };
    let Some(forwarded) = attributes.get(AttributeId::FORWARDED_FOR) else {
        return;
    };
    let client = client_behind(domain, peer, forwarded);
    let client = AttributeType::ADDRESS.normalise(client).into_owned();
    let descriptors =
        attributes.descriptors_of(&[AttributeId::ADDRESS, AttributeId::FORWARDED_FOR]);
    attributes.set(AttributeId::ADDRESS, client.into(), descriptors);
}

/// Sets the tenant and the plan from a known API key.
fn look_up_key<'a>(
    context: Context<'_, 'a>,
    domain: &'a Domain,
    attributes: &mut Attributes<'a>,
) -> Result<KeyStatus, Invalid> {
    // A policy can declare `api_key` to be plain text, which is not looked up.
    let is_looked_up = domain.schema.kind(AttributeId::API_KEY) == AttributeType::Key;
    let digest = match attributes.get(AttributeId::API_KEY) {
        Some(sent) if is_looked_up => KeyDigest::of(sent),
        _ => return Ok(KeyStatus::Resolved),
    };
    let key = match context.overrides.api_key(&domain.name, &digest) {
        Some(setting) if !setting.holds(context.now.unix()) => return Ok(KeyStatus::Revoked),
        Some(setting) => Some(&setting.value),
        None => domain.api_key(&digest),
    };
    let descriptors = attributes.descriptors_of(&[AttributeId::API_KEY]);

    let Some(key) = key else {
        if context.overrides.unloaded && attributes.get(AttributeId::TENANT).is_none() {
            let tenant = derived_value(digest.to_string().as_bytes());
            attributes.set(AttributeId::TENANT, tenant, descriptors);
            return Ok(KeyStatus::Presumed);
        }
        attributes.key_is_unknown = true;
        return Ok(KeyStatus::Resolved);
    };
    let tenant = key.tenant.as_bytes();
    attributes.add(AttributeId::TENANT, tenant.into(), descriptors)?;
    // Limits per `api_key` count by the tenant, so that rotating a key does not reset them.
    attributes.set(AttributeId::API_KEY, derived_value(tenant), descriptors);
    if let Some(plan) = &key.plan {
        attributes.set(AttributeId::PLAN, plan.as_bytes().into(), descriptors);
    }
    Ok(if key.revoked {
        KeyStatus::Revoked
    } else {
        KeyStatus::Resolved
    })
}

fn derived_value(text: &[u8]) -> Cow<'static, [u8]> {
    Cow::Owned([DERIVED_VALUE_MARK, text].concat())
}

/// The route that the call names, or else the one that its path matches, or else `other`.
fn find_route<'p: 'a, 'a>(
    domain: &'p Domain,
    attributes: &mut Attributes<'a>,
) -> Result<&'p Route, Invalid> {
    let descriptors = attributes.descriptors_of(&[AttributeId::METHOD, AttributeId::PATH]);
    let matched = match_path(domain, attributes)?;
    if let Some(name) = attributes.get(AttributeId::ROUTE) {
        return Ok(domain.route_named(name));
    }
    let route = domain.route(matched.unwrap_or(Route::OTHER_INDEX));
    let name = route.name.as_bytes();
    attributes.set(AttributeId::ROUTE, name.into(), descriptors);
    Ok(route)
}

/// The index of the route that the path matches. It also sets the attributes that are captured.
fn match_path<'a>(
    domain: &'a Domain,
    attributes: &mut Attributes<'a>,
) -> Result<Option<usize>, Invalid> {
    let Some(path) = attributes.borrowed(AttributeId::PATH) else {
        return Ok(None);
    };
    let method = attributes.get(AttributeId::METHOD);
    let Some(found) = domain.match_path(method, path) else {
        let cause = "servers would differ on what the path means";
        return Err(Invalid(cause.into()));
    };
    let descriptors = attributes.descriptors_of(&[AttributeId::PATH]);
    for (id, value) in found.captures() {
        // An invented key must not let its sender pick a tenant.
        if id != AttributeId::TENANT || !attributes.key_is_unknown {
            attributes.set_if_absent(id, value, descriptors);
        }
    }
    if domain.reads_path {
        let path = found.canonical_path();
        attributes.set(AttributeId::PATH, path.into(), descriptors);
    }
    Ok(found.route())
}
