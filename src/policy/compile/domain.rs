//! Takes the steps that compile one domain, in their order.

use http::HeaderName;

use super::attributes::{self, Declared};
use super::conditions::Scope;
use super::customers::CustomerCompiler;
use super::fit::MaxRouteCost;
use super::limits::LimitCompiler;
use super::names::checked_name;
use super::raw::RawDomain;
use super::{captures, reach, routes, slips, warnings};
use crate::policy::address::{Networks, parse_range};
use crate::policy::allowance::Kind;
use crate::policy::condition::Conditions;
use crate::policy::domain::Domain;
use crate::policy::headers::{HeaderStyle, Headers};
use crate::policy::limit::Limit;
use crate::policy::pattern::PatternCompiler;
use crate::policy::read::{At, Node, Problem, deserialize};
use crate::policy::routing::Route;
use crate::policy::schema::AttributeId;
use crate::time::{MINUTE, Micros};

const DEFAULT_TICKET_LIFE: Micros = 15 * MINUTE;

/// Returns the domain and its warnings.
pub fn compile(
    document: &Node,
    patterns: &mut PatternCompiler,
) -> Result<(Domain, Vec<Problem>), Problem> {
    let raw: RawDomain = deserialize(document)?;
    let mut domain = without_rules(&raw)?;

    // Whatever names an attribute first gives it its type. So declarations come first, then
    // captures, and then the rules.
    let declared: Declared =
        attributes::declare_all(&mut domain.schema, raw.attributes).at("attributes")?;
    domain.request_headers =
        attributes::request_headers(raw.request_headers).at("request_headers")?;
    let mut matchings = routes::add_all(&mut domain, raw.routes).at("routes")?;

    let mut scope = Scope {
        schema: &mut domain.schema,
        declared: &declared,
        patterns,
    };
    for (priority, when) in raw.priorities {
        let when = scope
            .conditions(when)
            .at(priority.name())
            .at("priorities")?;
        domain.priorities.push((priority, when));
    }
    domain.priorities.sort_by_key(|(priority, _)| *priority);
    domain.exempt = scope.optional_conditions(raw.exempt).at("exempt")?;

    let mut limits = LimitCompiler {
        domain: &mut domain,
        declared: &declared,
        patterns,
    };
    if let Some(list) = document.get("limits") {
        let nodes = list.items().at("limits")?;
        limits.add_all(nodes).at("limits")?;
    }
    let unloaded_keys = limits
        .for_unloaded_keys(raw.unloaded_keys)
        .at("unloaded_keys")?;
    domain.unloaded_keys = Some(unloaded_keys);
    summarise_limits(&mut domain);

    let mut warnings = captures::withhold_payers(&domain, &mut matchings);
    domain.router = routes::router(&domain, &matchings).at("routes")?;

    let costs = MaxRouteCost::of(&domain);
    for limit in domain.limits() {
        let fits = costs.check(&domain, limit, limit.allowance);
        fits.at(limit.allowance.key())
            .at(limit.index)
            .at("limits")?;
    }

    let mut customers = CustomerCompiler {
        domain: &mut domain,
        costs: &costs,
    };
    customers.add_plans(raw.plans).at("plans")?;
    customers
        .set_default_plan(raw.default_plan)
        .at("default_plan")?;
    if let Some(tenants) = document.get("tenants") {
        customers.add_tenants(tenants).at("tenants")?;
    }
    if let Some(keys) = document.get("api_keys") {
        customers.add_keys(keys).at("api_keys")?;
    }

    reach::check(&domain)?;
    warnings.extend(warnings::find(&domain, &declared, &matchings));
    warnings.extend(slips::find(document));
    Ok((domain, warnings))
}

/// The domain with its own settings, to which the other steps add.
fn without_rules(raw: &RawDomain) -> Result<Domain, Problem> {
    let proxies = raw.trusted_proxies.0.iter().map(|range| parse_range(range));
    let proxies = proxies.collect::<Result<_, _>>().at("trusted_proxies")?;
    Ok(Domain {
        index: 0,
        name: checked_name(&raw.domain).at("domain")?,
        mode: raw.mode,
        headers: headers(raw)?,
        trusted_proxies: Networks::new(proxies),
        ticket_life: raw.ticket_life.map_or(DEFAULT_TICKET_LIFE, |span| span.0),
        time_zone: raw.time_zone.clone(),
        other: Route {
            index: Route::OTHER_INDEX,
            name: Route::OTHER.into(),
            cost: 1,
            on_failure: raw.on_failure.unwrap_or_default(),
            priority: Default::default(),
        },
        observes: false,
        reads_path: false,
        limits_callers: false,
        exempt: None,
        unloaded_keys: None,
        default_plan: None,
        schema: Default::default(),
        priorities: Default::default(),
        request_headers: Default::default(),
        warnings: Default::default(),
        routes: Default::default(),
        router: Default::default(),
        limits: Default::default(),
        shortlist: Default::default(),
        plans: Default::default(),
        tenants: Default::default(),
        api_keys: Default::default(),
    })
}

fn headers(raw: &RawDomain) -> Result<Headers, Problem> {
    let styles = raw.headers.0.clone();
    if styles.contains(&HeaderStyle::Github) && styles.contains(&HeaderStyle::Envoy) {
        let cause = "`github` and `envoy` use the same header names; choose one";
        return Err(Problem::new(cause).at("headers"));
    }
    let reason = match raw.reason_header.clone() {
        Some(name) => Some(attributes::header_name(name).at("reason_header")?),
        None if styles.contains(&HeaderStyle::Stripe) => {
            Some(HeaderName::from_static("stripe-rate-limited-reason"))
        }
        None => None,
    };
    Ok(Headers {
        ietf: raw.ietf_draft.unwrap_or_default(),
        styles,
        reason,
    })
}

/// Notes what the engine would otherwise have to work out from all the limits at each call.
fn summarise_limits(domain: &mut Domain) {
    let tests_path =
        |conditions: &Conditions| conditions.attributes().any(|id| id == AttributeId::PATH);
    let reads_path = |limit: &Limit| {
        limit.reads.contains(&AttributeId::PATH) || limit.fair.contains(&AttributeId::PATH)
    };
    let is_for_callers = |limit: &Limit| !limit.capacity && limit.allowance.kind != Kind::Deny;

    domain.reads_path = domain.exempt.as_ref().is_some_and(tests_path)
        || domain.priorities.iter().any(|(_, when)| tests_path(when))
        || domain.limits.values().any(reads_path);
    domain.limits_callers = domain.limits.values().any(is_for_callers);
    domain.observes = domain.limits.values().any(Limit::is_observed);
}
