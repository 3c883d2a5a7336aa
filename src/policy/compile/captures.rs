//! Decides which captures of a route become attributes.
//!
//! Anyone can send any path. If `/orgs/{tenant}` supplied the tenant, a stranger could spend a
//! customer's quota and escape the limits for anonymous callers. So a capture that says who pays
//! is withheld, unless the route lists it under `trusted_captures`. It still matches its segment.

use super::routes::Matching;
use crate::policy::allowance::Kind;
use crate::policy::condition::Conditions;
use crate::policy::domain::Domain;
use crate::policy::limit::Limit;
use crate::policy::read::Problem;
use crate::policy::schema::AttributeId;

/// A quota per one of these belongs to that caller. Its other attributes only divide the caller's
/// own use, as in `per: [tenant, project]`, so a path may supply them.
const CALLERS: [AttributeId; 3] = [
    AttributeId::TENANT,
    AttributeId::API_KEY,
    AttributeId::ADDRESS,
];

/// Marks the captures that are withheld, and returns a warning for each.
pub fn withhold_payers(domain: &Domain, matchings: &mut [Matching]) -> Vec<Problem> {
    let quotas: Vec<&Limit> = domain
        .limits()
        .filter(|limit| is_quota_without_caller(limit))
        .collect();
    let mut warnings = Vec::new();
    for (place, matching) in matchings.iter_mut().enumerate() {
        let mut withheld = Vec::new();
        for name in matching.captures() {
            if matching
                .trusted_captures
                .iter()
                .any(|trusted| **trusted == *name)
            {
                continue;
            }
            let Some(reason) = why_it_pays(domain, &quotas, matching.route, name) else {
                continue;
            };
            let cause = format!(
                "`{{{name}}}` matches but does not supply `{name}`, since {reason} and anyone can \
                 send any path. If the gateway checks that the caller may use this path before it \
                 asks weir, add `trusted_captures: [{name}]` to the route. Otherwise name the \
                 capture differently"
            );
            warnings.push(Problem::new(cause).at("match").at(place).at("routes"));
            withheld.push(name.to_owned());
        }
        matching.withheld_captures = withheld;
    }
    warnings
}

fn is_quota_without_caller(limit: &Limit) -> bool {
    let is_quota = matches!(limit.allowance.kind, Kind::Quota { .. });
    is_quota && !limit.per.iter().any(|id| CALLERS.contains(id))
}

/// Whether a limit is for anonymous callers, and knows them by their lack of this attribute.
fn is_for_callers_without(limit: &Limit, id: AttributeId) -> bool {
    let mut unless = limit.unless.iter().flat_map(Conditions::tests);
    let mut when = limit.when.iter().flat_map(Conditions::tests);
    limit.per == [AttributeId::ADDRESS]
        && (unless.any(|test| test.attribute == id && test.accepts_any_value)
            || when.any(|test| test.attribute == id && test.accepts_absence))
}

fn why_it_pays(domain: &Domain, quotas: &[&Limit], route: usize, name: &str) -> Option<String> {
    let id = domain.schema.id(name.as_bytes())?;
    if id == AttributeId::TENANT {
        return Some("the tenant is who pays".into());
    }
    if let Some((_, header)) = domain
        .request_headers
        .iter()
        .find(|(attribute, _)| attribute == name)
    {
        return Some(format!("that comes from the header `{header}`"));
    }
    if let Some(limit) = domain
        .limits()
        .find(|limit| is_for_callers_without(limit, id))
    {
        return Some(format!("a call with it escapes the limit `{}`", limit.name));
    }
    let applies = |quota: &Limit| quota.routes.is_empty() || quota.names_route(route);
    let quota = quotas
        .iter()
        .find(|quota| applies(quota) && quota.per.contains(&id))?;
    Some(format!("the quota `{}` is charged to it", quota.name))
}
