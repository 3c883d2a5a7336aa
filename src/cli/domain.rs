//! Picks the domain that the user means. It need not be named if there is only one.

use crate::policy::{Domain, Policy};

pub const NO_OWN_DOMAIN: &str = "this needs a domain in weir's own dialect";

/// The error for several domains tells the user to choose one with `option`, such as `--domain`.
pub fn only_domain(names: &[String], option: &str) -> Result<String, String> {
    match names {
        [] => Err(NO_OWN_DOMAIN.into()),
        [only] => Ok(only.clone()),
        _ => Err(format!("choose one of the domains {names:?} with {option}")),
    }
}

pub fn chosen_domain<'p>(
    policy: &'p Policy,
    name: Option<&str>,
    option: &str,
) -> Result<&'p Domain, String> {
    if let Some(name) = name {
        return policy.find_domain(name);
    }
    let names: Vec<_> = policy.domains().map(|domain| domain.name.clone()).collect();
    policy.find_domain(&only_domain(&names, option)?)
}
