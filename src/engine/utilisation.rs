//! A service's report of how busy it is, by which a `utilisation` limit sheds.

use super::caller::Caller;
use super::context::Context;
use super::keys::{self, Scope};
use super::request::{Invalid, Request};
use crate::policy::{Kind, Share};
use crate::store::{Action, Charge, Charges, Meter, Operation};
use crate::time::Micros;

/// The operation that sets the limit's figure for `life`.
pub fn utilisation_report(
    context: Context<'_, '_>,
    request: &Request<'_>,
    limit_name: &str,
    utilisation: Share,
    life: Micros,
) -> Result<Operation, Invalid> {
    let Some(domain) = context.policy.domain(request.domain) else {
        return Err(Invalid("there is no such domain".into()));
    };
    let limit = domain.limit_named(limit_name);
    let Some(limit) = limit.filter(|limit| limit.allowance.kind == Kind::Utilisation) else {
        let cause = "the domain has no `utilisation` limit of that name";
        return Err(Invalid(cause.into()));
    };
    let caller = Caller::identify(context, domain, request)?;
    for id in &limit.per {
        if caller.attributes.get(*id).is_none() {
            let name = domain.schema.name(*id);
            return Err(Invalid(format!(
                "the limit is per `{name}`, so the report needs that attribute"
            )));
        }
    }

    let mut counter = keys::counter(context, &caller, limit, limit.allowance, Scope::Limit);
    counter.meter = Meter::Mark { length: life };
    let figure = utilisation.0.into();
    let charge = Charge::new(counter, Action::Replace, figure, Share::ALL.0.into());
    Ok(Operation::strict_check(Charges::from_iter([charge])))
}
