//! Resolves the names that an admin call gives, with an error that says what is wrong.

use crate::api::http::problem::Problem;
use crate::engine::LONGEST_REPORTED_TENANT;
use crate::limiter::Limiter;
use crate::policy::{Domain, Limit};

pub(super) fn find_domain<'p>(limiter: &'p Limiter, name: &str) -> Result<&'p Domain, Problem> {
    let domain = limiter.policy().find_domain(name);
    domain.map_err(Problem::not_found)
}

pub(super) fn find_limit<'p>(domain: &'p Domain, name: &str) -> Result<&'p Limit, Problem> {
    domain.find_limit(name).map_err(Problem::not_found)
}

/// A tenant's name in the spelling under which it is counted.
pub(super) fn tenant_name(domain: &Domain, sent: &str) -> Result<String, Problem> {
    let name = domain.tenant_name(sent);
    if name.is_empty() || name.len() > LONGEST_REPORTED_TENANT {
        return Err(Problem::bad_request(format!(
            "a tenant's name has 1 to {LONGEST_REPORTED_TENANT} bytes"
        )));
    }
    Ok(name)
}

/// A plan's name as the policy spells it, if one was sent.
pub(super) fn plan_name(domain: &Domain, sent: Option<&str>) -> Result<Option<String>, Problem> {
    let Some(sent) = sent else {
        return Ok(None);
    };
    let plan = domain.find_plan(sent).map_err(Problem::bad_request)?;
    Ok(Some(plan.name.clone()))
}
