//! Catches costs that can never fit their limit.

use crate::policy::allowance::{Allowance, Kind};
use crate::policy::condition::Conditions;
use crate::policy::domain::Domain;
use crate::policy::limit::{Limit, Unit};
use crate::policy::routing::Route;
use crate::policy::schema::AttributeId;

/// For each priority, the index of the route that costs most. Priorities are kept apart, since each
/// may fill a different share of a limit.
type Costliest = [Option<usize>; 4];

/// For each limit, the costliest routes that it is sure to be charged for.
pub struct MaxRouteCost(Vec<Costliest>);

impl MaxRouteCost {
    pub fn of(domain: &Domain) -> Self {
        let of_all = costliest(domain.routes().chain([&domain.other]));
        let of_declared = costliest(domain.routes());
        let of_limit = |limit: &Limit| {
            if limit.unit != Unit::Cost || may_avoid_routes(limit) {
                Costliest::default()
            } else if !limit.routes.is_empty() {
                costliest(limit.routes.iter().map(|index| domain.route(*index)))
            } else if limit.per.contains(&AttributeId::ROUTE) {
                // A limit per route skips `other` unless it names it.
                of_declared
            } else {
                of_all
            }
        };
        Self(domain.limits().map(of_limit).collect())
    }

    /// Checks a limit with these figures, which may be a plan's or a tenant's.
    pub fn check(
        &self,
        domain: &Domain,
        limit: &Limit,
        allowance: Allowance,
    ) -> Result<(), String> {
        // A limit of 0 blocks on purpose.
        if allowance.ceiling() == 0 || allowance.kind == Kind::Utilisation {
            return Ok(());
        }
        let ceiling = match limit.earn {
            Some(_) => u64::MAX,
            None => allowance.ceiling_with_delay(limit.max_queue),
        };
        let waiting_gains_nothing = ceiling == allowance.ceiling() && !allowance.is_unlimited();
        if limit.max_queue > 0 && waiting_gains_nothing {
            return Err(format!(
                "at {allowance} the next turn is further off than limit `{}` lets a call wait",
                limit.name
            ));
        }

        let max_per_call = limit.max_per_call.unwrap_or(u64::MAX);
        let too_large = |what: String, room: u64| {
            format!(
                "{what}, which can never fit: limit `{}` takes at most {room} in one call",
                limit.name
            )
        };
        let routes = self.0.get(limit.index).copied().unwrap_or_default();
        for index in routes.into_iter().flatten() {
            let route = domain.route(index);
            let room = limit
                .share_for(route.priority)
                .of(ceiling)
                .min(max_per_call);
            // A share of 0 sheds a priority on purpose.
            if route.cost > room && room > 0 {
                return Err(too_large(
                    format!("route `{}` costs {}", route.name, route.cost),
                    room,
                ));
            }
        }
        let room = ceiling.min(max_per_call);
        match limit.reserve {
            Some(reserve) if reserve > room => {
                Err(too_large(format!("`reserve` is {reserve}"), room))
            }
            _ => Ok(()),
        }
    }
}

/// Whether its conditions may keep it away from any route.
fn may_avoid_routes(limit: &Limit) -> bool {
    const ROUTING: [AttributeId; 3] = [AttributeId::ROUTE, AttributeId::METHOD, AttributeId::PATH];
    let conditions = limit.when.iter().chain(&limit.unless);
    conditions
        .flat_map(Conditions::attributes)
        .any(|id| ROUTING.contains(&id))
}

fn costliest<'d>(routes: impl Iterator<Item = &'d Route>) -> Costliest {
    let mut by_priority: [Option<&Route>; 4] = [None; 4];
    for route in routes {
        let highest = &mut by_priority[route.priority as usize];
        if highest.is_none_or(|highest| route.cost > highest.cost) {
            *highest = Some(route);
        }
    }
    by_priority.map(|route| Some(route?.index))
}
