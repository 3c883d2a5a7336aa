//! Catches rules that no call can reach, though each of their parts is right by itself.

use crate::policy::condition::{Conditions, Test};
use crate::policy::domain::Domain;
use crate::policy::limit::Limit;
use crate::policy::read::{At, Problem, near_miss, unknown};
use crate::policy::routing::Route;
use crate::policy::schema::AttributeId;

pub fn check(domain: &Domain) -> Result<(), Problem> {
    if let Some(exempt) = &domain.exempt {
        check_names(domain, exempt).at("exempt")?;
    }
    for (priority, when) in &domain.priorities {
        check_names(domain, when)
            .at(priority.name())
            .at("priorities")?;
    }
    for limit in domain.limits() {
        check_limit(domain, limit).at(limit.index).at("limits")?;
    }
    Ok(())
}

fn check_limit(domain: &Domain, limit: &Limit) -> Result<(), Problem> {
    let settled_as = |test: &Test| settled_result(domain, limit, test);
    if let Some(when) = &limit.when {
        check_names(domain, when).at("when")?;
        let fails = |tests: &Vec<Test>| tests.iter().any(|test| settled_as(test) == Some(false));
        if when.alternatives.iter().all(fails) {
            let cause = "no call with this limit's `per` and `routes` meets this, so the limit \
                never applies; change one of them";
            return Err(Problem::new(cause).at("when"));
        }
    }
    if let Some(unless) = &limit.unless {
        check_names(domain, unless).at("unless")?;
        let holds = |tests: &Vec<Test>| tests.iter().all(|test| settled_as(test) == Some(true));
        if unless.alternatives.iter().any(holds) {
            let cause = "every call with this limit's `per` and `routes` meets this, so the limit \
                never applies; change one of them";
            return Err(Problem::new(cause).at("unless"));
        }
    }
    Ok(())
}

/// The result of a test, if it is the same for every call that has the limit's `per` and `routes`.
fn settled_result(domain: &Domain, limit: &Limit, test: &Test) -> Option<bool> {
    // A call of `other` may have any name as its `route`.
    let has_fixed_routes = !limit.routes.is_empty() && !limit.names_route(Route::OTHER_INDEX);
    if test.attribute == AttributeId::ROUTE && has_fixed_routes {
        let names = limit
            .routes
            .iter()
            .map(|index| domain.route(*index).name.as_bytes());
        let mut results = names.map(|name| test.holds(Some(name)));
        let first = results.next()?;
        return results.all(|result| result == first).then_some(first);
    }
    let is_always_present = match test.attribute {
        AttributeId::ROUTE => true,
        // An unknown key is counted, though conditions do not see it.
        AttributeId::API_KEY => false,
        attribute => limit.per.contains(&attribute),
    };
    if is_always_present && test.accepts_any_value {
        Some(true)
    } else if is_always_present && !test.accepts_some_value() {
        Some(false)
    } else {
        None
    }
}

/// Checks the routes and plans that conditions name.
fn check_names(domain: &Domain, conditions: &Conditions) -> Result<(), Problem> {
    for test in conditions.tests() {
        for value in &test.values {
            let name = String::from_utf8_lossy(value);
            match test.attribute {
                AttributeId::ROUTE => check_route(domain, &name).at("route")?,
                AttributeId::PLAN => check_plan(domain, &name).at("plan")?,
                _ => break,
            }
        }
    }
    Ok(())
}

/// A caller may send a route that the policy does not have, so only a slip is refused.
fn check_route(domain: &Domain, name: &str) -> Result<(), String> {
    if domain.route_named(name.as_bytes()).name == name {
        return Ok(());
    }
    match near_miss(name, domain.routes().map(|route| &*route.name)) {
        Some(meant) => Err(format!(
            "unknown route `{name}`; did you mean `{meant}`? If callers send it, add it to `routes`"
        )),
        None => Ok(()),
    }
}

/// A plan that the policy does not have is replaced by the default plan, if there is one.
fn check_plan(domain: &Domain, name: &str) -> Result<(), String> {
    if domain.plan_named(name.as_bytes()).is_some() {
        return Ok(());
    }
    let plans = || domain.plans().map(|plan| &*plan.name);
    if domain.default_plan().is_some() || near_miss(name, plans()).is_some() {
        return Err(unknown("plan", name, plans()));
    }
    Ok(())
}
