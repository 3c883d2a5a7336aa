//! Finds what could be meant, but is probably a slip. A caller may send any attribute and any
//! method, so the policy alone cannot prove these wrong.

use foldhash::HashMap;
use indexmap::IndexSet;

use super::attributes::Declared;
use super::routes::Matching;
use crate::policy::condition::Conditions;
use crate::policy::domain::Domain;
use crate::policy::limit::Unit;
use crate::policy::read::{Problem, near_miss};
use crate::policy::routing::method;
use crate::policy::schema::{ACCOUNT, AttributeId};

/// Each name is compared with each established one, so the number of those is bounded.
const MAX_ESTABLISHED: usize = 200;

/// Where a rule is written.
#[derive(Clone, Copy)]
enum Place {
    Exempt,
    Priority(&'static str),
    /// The index of a limit, and one of its keys.
    Limit(usize, &'static str),
}

impl Place {
    fn warn(self, cause: String) -> Problem {
        let problem = Problem::new(cause);
        match self {
            Self::Exempt => problem.at("exempt"),
            Self::Priority(name) => problem.at(name).at("priorities"),
            Self::Limit(index, key) => problem.at(key).at(index).at("limits"),
        }
    }
}

pub fn find(domain: &Domain, declared: &Declared, matchings: &[Matching]) -> Vec<Problem> {
    let mut warnings = misspelt_attributes(domain, declared, matchings);
    warnings.extend(unusual_methods(domain, matchings));
    warnings.extend(early_statuses(domain));
    warnings
}

fn all_conditions(domain: &Domain) -> Vec<(Place, &Conditions)> {
    let mut all = Vec::new();
    if let Some(exempt) = &domain.exempt {
        all.push((Place::Exempt, exempt));
    }
    for (priority, when) in &domain.priorities {
        all.push((Place::Priority(priority.name()), when));
    }
    for limit in domain.limits() {
        let keys = [
            ("when", &limit.when),
            ("unless", &limit.unless),
            ("outcome", &limit.outcome),
        ];
        for (key, conditions) in keys {
            if let Some(conditions) = conditions {
                all.push((Place::Limit(limit.index, key), conditions));
            }
        }
    }
    all
}

/// Each place where a rule names an attribute.
fn attribute_uses(domain: &Domain) -> Vec<(Place, AttributeId)> {
    let mut uses = Vec::new();
    for limit in domain.limits() {
        let place = |key| Place::Limit(limit.index, key);
        uses.extend(limit.per.iter().map(|id| (place("per"), *id)));
        uses.extend(limit.fair.iter().map(|id| (place("fair"), *id)));
        if let Unit::Attribute(id) = limit.unit {
            uses.push((place("counts"), id));
        }
    }
    for (place, conditions) in all_conditions(domain) {
        uses.extend(conditions.attributes().map(|id| (place, id)));
    }
    uses
}

/// A name is established if weir gives it a meaning, or the policy says where it comes from. Any
/// other is suspect if it is close to an established name, or to one that more rules use.
fn misspelt_attributes(
    domain: &Domain,
    declared: &Declared,
    matchings: &[Matching],
) -> Vec<Problem> {
    let schema = &domain.schema;
    let uses = attribute_uses(domain);
    let mut use_counts: HashMap<AttributeId, usize> = HashMap::default();
    for (_, id) in &uses {
        *use_counts.entry(*id).or_default() += 1;
    }
    let use_count = |name: &str| {
        let id = schema.id(name.as_bytes());
        id.and_then(|id| use_counts.get(&id).copied()).unwrap_or(0)
    };

    let ids = (0..schema.count()).map(AttributeId);
    let names: Vec<_> = ids.map(|id| schema.name(id)).collect();
    let mut established: IndexSet<&str> = IndexSet::new();
    for (index, name) in names.iter().enumerate() {
        if AttributeId(index).is_built_in() || declared.contains(&**name) {
            established.insert(name);
        }
    }
    established.insert(ACCOUNT);
    established.extend(domain.request_headers.iter().map(|(name, _)| &**name));
    established.extend(matchings.iter().flat_map(Matching::captures));
    let mut choices = established.clone();
    choices.extend(
        names
            .iter()
            .map(|name| &**name)
            .filter(|name| use_count(name) > 1),
    );
    choices.truncate(MAX_ESTABLISHED);

    let mut warnings = Vec::new();
    let mut seen = IndexSet::new();
    for (place, id) in uses {
        let name = schema.name(id);
        if established.contains(&*name) || !seen.insert(id) {
            continue;
        }
        let is_likelier =
            |choice: &&str| established.contains(choice) || use_count(choice) > use_count(&name);
        if let Some(meant) = near_miss(&name, choices.iter().copied().filter(is_likelier)) {
            warnings.push(place.warn(format!(
                "did you mean `{meant}`? If callers do send `{name}`, declare it under `attributes`"
            )));
        }
    }

    // A name that is declared or mapped, and that no rule reads, has no effect.
    let declarations = names.iter().filter(|name| declared.contains(&***name));
    let declarations = declarations.map(|name| ("attributes", &**name));
    let mappings = domain
        .request_headers
        .iter()
        .map(|(name, _)| ("request_headers", &**name));
    for (key, name) in declarations.chain(mappings) {
        let is_built_in = |name: &str| {
            schema
                .id(name.as_bytes())
                .is_some_and(AttributeId::is_built_in)
        };
        let has_effect = |name: &&str| is_built_in(name) || use_count(name) > 0;
        if !has_effect(&name)
            && let Some(meant) = near_miss(name, choices.iter().copied().filter(has_effect))
        {
            let cause = format!("no rule reads `{name}`; did you mean `{meant}`?");
            warnings.push(Problem::new(cause).at(name).at(key));
        }
    }
    warnings
}

fn unusual_methods(domain: &Domain, matchings: &[Matching]) -> Vec<Problem> {
    let complaint = |word: &Vec<u8>| {
        let word = String::from_utf8_lossy(word);
        let cause = format!(
            "`{word}` is not a standard method, so only calls that send just that will match"
        );
        (!method::is_standard(&word)).then_some(cause)
    };
    let mut warnings = Vec::new();
    for (place, matching) in matchings.iter().enumerate() {
        let methods = matching
            .templates
            .iter()
            .flat_map(|(_, template)| &template.methods);
        for cause in methods.filter_map(complaint) {
            warnings.push(Problem::new(cause).at("match").at(place).at("routes"));
        }
    }
    for (place, conditions) in all_conditions(domain) {
        let tests = conditions
            .tests()
            .filter(|test| test.attribute == AttributeId::METHOD);
        for cause in tests.flat_map(|test| &test.values).filter_map(complaint) {
            warnings.push(place.warn(cause));
        }
    }
    warnings
}

/// A check comes before the response, so it has a status only if an app makes one up.
fn early_statuses(domain: &Domain) -> Vec<Problem> {
    let mut warnings = Vec::new();
    for (place, id) in attribute_uses(domain) {
        if id == AttributeId::STATUS && !matches!(place, Place::Limit(_, "outcome")) {
            let cause = "a call has no `status` until its finish; to count by the response, write \
                `outcome: { status: 401 }`";
            warnings.push(place.warn(cause.into()));
        }
    }
    warnings
}
