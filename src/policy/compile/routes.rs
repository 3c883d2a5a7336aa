//! Compiles the `routes` of a domain.
//!
//! This takes two steps. Routes are read first, since limits name them. Their templates go into the
//! router last, since the limits decide which captures a path may supply.

use super::names::checked_name;
use super::raw::RawRoute;
use crate::policy::attribute::AttributeType;
use crate::policy::domain::Domain;
use crate::policy::read::{At, Problem, Scalar, unknown};
use crate::policy::routing::{OnFailure, Route, Router, Template};
use crate::policy::schema::AttributeId;

/// The built-in attributes that a path may capture. weir acts on the others by itself.
const CAPTURABLE: [AttributeId; 2] = [AttributeId::TENANT, AttributeId::STATUS];

/// How one entry of `routes` is matched.
pub struct Matching {
    /// The [`Route::index`], which differs from the entry's place in the list.
    pub route: usize,
    /// Each beside the text that it was read from.
    pub templates: Vec<(Scalar, Template)>,
    pub trusted_captures: Vec<Scalar>,
    /// The names that its paths match but do not supply.
    pub withheld_captures: Vec<String>,
}

impl Matching {
    /// Every name that its templates capture, once.
    pub fn captures(&self) -> Vec<&str> {
        let segments = self
            .templates
            .iter()
            .flat_map(|(_, template)| &template.segments);
        let mut names: Vec<_> = segments.filter_map(|segment| segment.capture()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }
}

/// Adds the routes to the domain, and returns how each is matched, in the order of the file.
pub fn add_all(domain: &mut Domain, raw: Vec<RawRoute>) -> Result<Vec<Matching>, Problem> {
    let on_failure = domain.other.on_failure;
    let mut matchings = Vec::new();
    let mut has_other = false;
    for (place, raw_route) in raw.into_iter().enumerate() {
        let route = route(&raw_route, domain.routes.len() + 1, on_failure).at(place)?;
        let is_other = route.index == Route::OTHER_INDEX;
        if (is_other && has_other) || domain.routes.contains_key(route.name.as_bytes()) {
            let cause = format!(
                "route `{}` is defined twice; `match` takes a list of patterns",
                route.name
            );
            return Err(Problem::new(cause).at("name").at(place));
        }
        matchings.push(matching(domain, raw_route, route.index).at(place)?);
        if is_other {
            has_other = true;
            domain.other = route;
        } else {
            domain.routes.insert(route.name.clone().into_bytes(), route);
        }
    }
    Ok(matchings)
}

fn route(raw: &RawRoute, next_index: usize, on_failure: OnFailure) -> Result<Route, Problem> {
    let name = checked_name(&raw.name).at("name")?;
    Ok(Route {
        index: if name == Route::OTHER {
            Route::OTHER_INDEX
        } else {
            next_index
        },
        name,
        cost: raw.cost.map_or(1, |cost| cost.0),
        on_failure: raw.on_failure.unwrap_or(on_failure),
        priority: raw.priority.unwrap_or_default(),
    })
}

fn matching(domain: &mut Domain, raw: RawRoute, route: usize) -> Result<Matching, Problem> {
    let mut templates = Vec::new();
    for text in raw.patterns.0 {
        let template = Template::parse(&text).at("match")?;
        for name in template
            .segments
            .iter()
            .filter_map(|segment| segment.capture())
        {
            let id = domain.schema.add(name, AttributeType::Name);
            if id.is_built_in() && !CAPTURABLE.contains(&id) {
                let cause = format!(
                    "`{}`: a client must not choose its `{name}`; name the capture differently",
                    text.0
                );
                return Err(Problem::new(cause).at("match"));
            }
        }
        templates.push((text, template));
    }
    let matching = Matching {
        route,
        templates,
        trusted_captures: raw.trusted_captures.0,
        withheld_captures: Vec::new(),
    };
    let captures = matching.captures();
    for name in &matching.trusted_captures {
        if !captures.contains(&&**name) {
            return Err(Problem::new(unknown("capture", name, captures)).at("trusted_captures"));
        }
    }
    Ok(matching)
}

pub fn router(domain: &Domain, matchings: &[Matching]) -> Result<Router, Problem> {
    let mut router = Router::default();
    for (place, matching) in matchings.iter().enumerate() {
        let attribute_of = |name: &str| {
            let is_withheld = matching
                .withheld_captures
                .iter()
                .any(|withheld| withheld == name);
            domain.schema.id(name.as_bytes()).filter(|_| !is_withheld)
        };
        for (text, template) in &matching.templates {
            if let Err(earlier) =
                router.insert(template, domain.route(matching.route), attribute_of)
            {
                let cause = format!(
                    "route `{}` already matches `{}`",
                    domain.route(earlier).name,
                    text.0
                );
                return Err(Problem::new(cause).at("match").at(place));
            }
        }
    }
    Ok(router)
}
