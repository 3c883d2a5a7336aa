//! Catches costs that can never fit their limit.

use crate::policy::allowance::{Allowance, Kind};
use crate::policy::attribute::AttributeId;
use crate::policy::condition::Conditions;
use crate::policy::domain::Domain;
use crate::policy::limit::{Limit, Unit};
use crate::policy::routing::router::Route;

/// For each limit, the dearest route of each priority that it is sure to be charged for.
pub struct MaxRouteCost<'d>(Vec<[Option<&'d Route>; 4]>);

impl<'d> MaxRouteCost<'d> {
    pub fn of(domain: &'d Domain) -> Self {
        let of_all = dearest(domain.routes().chain([&domain.other]));
        let of_declared = dearest(domain.routes());
        let per_limit = domain.limits().map(|limit| {
            let mut tested = limit
                .when
                .iter()
                .chain(&limit.unless)
                .flat_map(Conditions::attributes);
            // Such conditions may keep the limit away from any route.
            let picks_routes = tested.any(|id| {
                [AttributeId::ROUTE, AttributeId::METHOD, AttributeId::PATH].contains(&id)
            });
            if limit.unit != Unit::Cost || picks_routes {
                [None; 4]
            } else if !limit.routes.is_empty() {
                dearest(limit.routes.iter().map(|index| domain.route(*index)))
            } else if limit.per.contains(&AttributeId::ROUTE) {
                of_declared
            } else {
                of_all
            }
        });
        Self(per_limit.collect())
    }

    pub fn check(&self, limit: &Limit, allowance: Allowance) -> Result<(), String> {
        // A limit of 0 blocks on purpose.
        if allowance.ceiling() == 0 || allowance.kind == Kind::Utilisation {
            return Ok(());
        }
        let ceiling = if limit.earn.is_some() {
            u64::MAX
        } else {
            allowance.ceiling_with_delay(limit.max_queue)
        };
        if limit.max_queue > 0 && ceiling == allowance.ceiling() && !allowance.is_unlimited() {
            return Err(format!(
                "at {allowance} the next turn is further off than limit `{}` lets a call wait",
                limit.name
            ));
        }
        let most = |ceiling: u64| ceiling.min(limit.max_per_call.unwrap_or(u64::MAX));
        let never = |what: String, most: u64| {
            Err(format!(
                "{what}, which can never fit: limit `{}` takes at most {most} in one call",
                limit.name
            ))
        };
        for route in self.0.get(limit.index).into_iter().flatten().flatten() {
            let most = most(limit.share_for(route.priority).of(ceiling));
            if route.cost > most && most > 0 {
                return never(format!("route `{}` costs {}", route.name, route.cost), most);
            }
        }
        match limit.reserve {
            Some(reserve) if reserve > most(ceiling) => {
                never(format!("`reserve` is {reserve}"), most(ceiling))
            }
            _ => Ok(()),
        }
    }
}

fn dearest<'d>(routes: impl Iterator<Item = &'d Route>) -> [Option<&'d Route>; 4] {
    let mut dearest: [Option<&Route>; 4] = [None; 4];
    for route in routes {
        let known = &mut dearest[route.priority as usize];
        if known.is_none_or(|known| route.cost > known.cost) {
            *known = Some(route);
        }
    }
    dearest
}
