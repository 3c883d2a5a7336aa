//! Checks a written domain and compiles it.

mod customers;
mod fit;
mod limits;
mod raw;

use http::HeaderName;

use super::allowance::Kind;
use super::attribute::{AttributeId, AttributeType, Schema};
use super::condition::{Conditions, Networks, RawConditions};
use super::domain::{ByName, Domain, HeaderStyle, Headers, OnFailure, Priority};
use super::read::{At, Problem, Scalar, ScalarOrMap};
use super::routing::router::{PatternError, Route, RouteTree};
use crate::time::{MINUTE, Micros};
use raw::{RawDomain, RawRoute, RawType, RawTypeName};

const DEFAULT_TICKET_LIFE: Micros = 15 * MINUTE;
const LONGEST_NAME: usize = 128;

pub fn domain(written: RawDomain, index: usize) -> Result<Domain, Problem> {
    let mut schema = Schema::default();
    for (name, kind) in written.attributes {
        declare(&mut schema, &name, kind)
            .at(&*name)
            .at("attributes")?;
    }
    let on_failure = written.on_failure.unwrap_or_default();
    // Routes come before conditions, so that a capture gets its type first.
    let (other, routes, tree) = routes(written.routes, on_failure, &mut schema).at("routes")?;
    let mut priorities = Vec::new();
    for (priority, when) in written.priorities {
        priorities.push((
            priority,
            Conditions::compile(when, &mut schema)
                .at(priority.name())
                .at("priorities")?,
        ));
    }
    priorities.sort_by_key(|(priority, _)| *priority);

    let styles = written.headers.0;
    if styles.contains(&HeaderStyle::Github) && styles.contains(&HeaderStyle::Envoy) {
        return Err(
            Problem::new("`github` and `envoy` use the same header names; choose one")
                .at("headers"),
        );
    }
    let stripe = HeaderName::from_static("stripe-rate-limited-reason");
    let reason = written
        .reason_header
        .map(|name| HeaderName::try_from(name.0))
        .transpose();
    let reason = reason.map_err(Problem::new).at("reason_header")?;
    let reason = reason.or(styles.contains(&HeaderStyle::Stripe).then_some(stripe));

    let mut domain = Domain {
        index,
        name: name(&written.domain).at("domain")?,
        headers: Headers {
            ietf: written.ietf_draft.unwrap_or_default(),
            styles,
            reason,
        },
        exempt: conditions(written.exempt, &mut schema).at("exempt")?,
        priorities,
        request_headers: written
            .request_headers
            .into_iter()
            .map(request_header)
            .collect::<Result<_, _>>()
            .at("request_headers")?,
        trusted_proxies: Networks::parse(&written.trusted_proxies.0).at("trusted_proxies")?,
        ticket_life: written
            .ticket_life
            .map_or(DEFAULT_TICKET_LIFE, |span| span.0),
        time_zone: written.time_zone,
        mode: written.mode,
        observes: false,
        reads_path: false,
        limits_callers: false,
        unloaded_keys: None,
        schema,
        other,
        routes,
        tree,
        limits: ByName::default(),
        shortlist: Default::default(),
        plans: ByName::default(),
        default_plan: None,
        tenants: ByName::default(),
        api_keys: Default::default(),
    };
    limits::add_all(&mut domain, written.limits).at("limits")?;
    domain.unloaded_keys =
        Some(limits::for_unloaded_keys(&mut domain, written.unloaded_keys).at("unloaded_keys")?);
    let dearest = fit::MaxRouteCost::of(&domain);
    for limit in domain.limits() {
        dearest
            .check(limit, limit.allowance)
            .at(limit.allowance.key())
            .at(limit.index)
            .at("limits")?;
    }
    let customers = customers::compile(
        &domain,
        &dearest,
        written.plans,
        written.default_plan,
        written.tenants,
        written.api_keys,
    )?;
    customers.add_to(&mut domain);

    let tests = domain
        .exempt
        .iter()
        .chain(domain.priorities.iter().map(|(_, when)| when));
    let limits = domain
        .limits()
        .flat_map(|limit| limit.reads.iter().chain(&limit.fair).copied());
    let reads_path = tests
        .flat_map(Conditions::attributes)
        .chain(limits)
        .any(|id| id == AttributeId::PATH);
    let limits_callers = domain
        .limits()
        .any(|limit| !limit.capacity && limit.allowance.kind != Kind::Deny);
    let observes = domain.limits().any(super::Limit::is_observed);
    Ok(Domain {
        observes,
        reads_path,
        limits_callers,
        ..domain
    })
}

/// Names go into headers and metric labels as they are.
fn name(text: &str) -> Result<String, String> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:/".contains(&byte);
    if text.is_empty() || text.len() > LONGEST_NAME || !text.bytes().all(plain) {
        return Err(format!(
            "`{text}` is not a name of 1 to {LONGEST_NAME} letters, digits and `-_.:/`"
        ));
    }
    Ok(text.to_owned())
}

fn request_header((attribute, header): (Scalar, Scalar)) -> Result<(String, HeaderName), Problem> {
    if ["method", "path", "remote_address", "forwarded_for"].contains(&&*attribute) {
        return Err(
            Problem::new("this comes from the gateway's X-Forwarded headers").at(&*attribute),
        );
    }
    let header = HeaderName::try_from(header.0)
        .map_err(Problem::new)
        .at(&*attribute)?;
    Ok((attribute.0, header))
}

fn conditions(
    written: Option<RawConditions>,
    schema: &mut Schema,
) -> Result<Option<Conditions>, Problem> {
    written
        .map(|written| Conditions::compile(written, schema))
        .transpose()
}

fn declare(schema: &mut Schema, name: &str, written: ScalarOrMap<RawType>) -> Result<(), Problem> {
    let written = match written {
        ScalarOrMap::Map(written) => written,
        ScalarOrMap::Scalar(kind) => RawType {
            kind: Some(super::read::shaped(kind.into())?),
            ipv4_prefix: None,
            ipv6_prefix: None,
        },
    };
    let open = [
        AttributeId::TENANT,
        AttributeId::API_KEY,
        AttributeId::ADDRESS,
    ];
    let well_known = Schema::default().id(name.as_bytes());
    if well_known.is_some_and(|id| !open.contains(&id)) {
        return Err(Problem::new(format!("the type of `{name}` is fixed")));
    }
    let prefix = |given: Option<super::quantity::Count>, default: u8, most: u64| match given {
        Some(bits) if bits.0 > most => Err(format!("an address has only {most} bits")),
        given => Ok(given.map_or(default, |bits| bits.0 as u8)),
    };
    let has_prefix = written.ipv4_prefix.is_some() || written.ipv6_prefix.is_some();
    let kind = match written.kind {
        None | Some(RawTypeName::Address) => AttributeType::Address {
            ipv4_prefix: prefix(written.ipv4_prefix, 32, 32).at("ipv4_prefix")?,
            ipv6_prefix: prefix(written.ipv6_prefix, 64, 128).at("ipv6_prefix")?,
        },
        Some(_) if has_prefix => return Err(Problem::new("only an `address` has prefix lengths")),
        Some(RawTypeName::Exact) => AttributeType::Exact,
        Some(RawTypeName::Text) => AttributeType::Text,
        Some(RawTypeName::Name) => AttributeType::Name,
    };
    schema.declare(name, kind);
    Ok(())
}

/// A route named `other` sets the cost, priority and failure rule of unmatched calls.
fn routes(
    written: Vec<RawRoute>,
    on_failure: OnFailure,
    schema: &mut Schema,
) -> Result<(Route, ByName<Route>, RouteTree), Problem> {
    let (mut other, mut routes, mut tree) =
        (None, ByName::<Route>::default(), RouteTree::default());
    for (place, written) in written.into_iter().enumerate() {
        let is_other = &*written.name == Route::OTHER;
        let route = Route {
            index: if is_other { 0 } else { routes.len() + 1 },
            name: name(&written.name).at("name").at(place)?,
            cost: written.cost.map_or(1, |cost| cost.0),
            on_failure: written.on_failure.unwrap_or(on_failure),
            priority: written.priority.unwrap_or_default(),
        };
        for pattern in &written.patterns.0 {
            let added = tree
                .insert(pattern, &route, schema)
                .map_err(|error| match error {
                    PatternError::Malformed(cause) => cause,
                    PatternError::Taken(index) => {
                        let twin = routes.values().find(|twin| twin.index == index);
                        format!(
                            "route `{}` already matches `{}`",
                            twin.map_or(Route::OTHER, |twin| &twin.name),
                            &**pattern
                        )
                    }
                });
            added.at("match").at(place)?;
        }
        let twin = if is_other {
            other.replace(route)
        } else {
            routes.insert(route.name.clone().into_bytes(), route)
        };
        if let Some(twin) = twin {
            let cause = format!(
                "route `{}` is defined twice; `match` takes a list of patterns",
                twin.name
            );
            return Err(Problem::new(cause).at("name").at(place));
        }
    }
    let plain = || Route {
        index: 0,
        name: Route::OTHER.into(),
        cost: 1,
        on_failure,
        priority: Priority::Normal,
    };
    Ok((other.unwrap_or_else(plain), routes, tree))
}
