//! Finds what could be meant, but is probably a slip. A caller may send any attribute and any
//! method, so the policy alone cannot prove these wrong.

use foldhash::HashSet;
use indexmap::{IndexMap, IndexSet};

use super::attributes::Declared;
use super::routes::Matching;
use crate::policy::condition::Conditions;
use crate::policy::domain::Domain;
use crate::policy::limit::Unit;
use crate::policy::read::{Problem, near_miss};
use crate::policy::routing::method;
use crate::policy::schema::{ACCOUNT, AttributeId, Schema};

/// Each name is compared with each that could be suggested, so the number of those is bounded.
const MAX_CHOICES: usize = 200;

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
    let vocabulary = Vocabulary::of(domain, declared, matchings);
    let mut warnings = misspelt_uses(domain, &vocabulary);
    warnings.extend(misspelt_declarations(domain, declared, &vocabulary));
    warnings.extend(unusual_methods(domain, matchings));
    warnings.extend(early_statuses(domain));
    warnings.extend(queries_in_paths(domain));
    if domain.limits().next().is_none() {
        warnings.push(Problem::no_limits(&domain.name));
    }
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

/// The attribute names that a policy has, and how much each can be believed.
struct Vocabulary {
    built_in: IndexSet<String>,
    /// weir gives these a meaning, or the policy says where they come from.
    established: IndexSet<String>,
    /// How many rules use each name.
    use_counts: IndexMap<String, usize>,
    /// The names to suggest: the established ones, and those that several rules use.
    choices: IndexSet<String>,
}

impl Vocabulary {
    fn of(domain: &Domain, declared: &Declared, matchings: &[Matching]) -> Self {
        let built_in: IndexSet<String> = Schema::built_in_names().map(String::from).collect();
        let mut established = built_in.clone();
        established.insert(ACCOUNT.into());
        established.extend(declared.iter().cloned());
        established.extend(domain.request_headers.iter().map(|(name, _)| name.clone()));
        established.extend(
            matchings
                .iter()
                .flat_map(Matching::captures)
                .map(String::from),
        );

        let mut use_counts = IndexMap::new();
        for (_, id) in attribute_uses(domain) {
            let name = domain.schema.name(id).into_owned();
            *use_counts.entry(name).or_default() += 1;
        }

        let mut choices = established.clone();
        for (name, count) in &use_counts {
            if *count > 1 {
                choices.insert(name.clone());
            }
        }
        choices.truncate(MAX_CHOICES);
        Self {
            built_in,
            established,
            use_counts,
            choices,
        }
    }

    fn use_count(&self, name: &str) -> usize {
        self.use_counts.get(name).copied().unwrap_or(0)
    }

    /// What a rule may have meant: a similar name that is established, or that more rules use.
    fn meant_by_use(&self, name: &str) -> Option<&str> {
        if self.established.contains(name) {
            return None;
        }
        let is_likelier = |choice: &&str| {
            self.established.contains(*choice) || self.use_count(choice) > self.use_count(name)
        };
        near_miss(
            name,
            self.choices.iter().map(String::as_str).filter(is_likelier),
        )
    }

    /// What a declaration that has no effect may have meant: a similar name that would have one.
    fn meant_by_declaration(&self, name: &str) -> Option<&str> {
        let has_effect = |name: &&str| self.built_in.contains(*name) || self.use_count(name) > 0;
        if has_effect(&name) {
            return None;
        }
        near_miss(
            name,
            self.choices.iter().map(String::as_str).filter(has_effect),
        )
    }
}

/// Each name is warned of once, where it is first used.
fn misspelt_uses(domain: &Domain, vocabulary: &Vocabulary) -> Vec<Problem> {
    let mut warnings = Vec::new();
    let mut seen = HashSet::default();
    for (place, id) in attribute_uses(domain) {
        let name = domain.schema.name(id);
        if seen.insert(id)
            && let Some(meant) = vocabulary.meant_by_use(&name)
        {
            warnings.push(place.warn(format!(
                "did you mean `{meant}`? If callers do send `{name}`, declare it under `attributes`"
            )));
        }
    }
    warnings
}

fn misspelt_declarations(
    domain: &Domain,
    declared: &Declared,
    vocabulary: &Vocabulary,
) -> Vec<Problem> {
    let typed = declared.iter().map(|name| ("attributes", name));
    let mapped = domain
        .request_headers
        .iter()
        .map(|(name, _)| ("request_headers", name));
    let mut warnings = Vec::new();
    for (key, name) in typed.chain(mapped) {
        if let Some(meant) = vocabulary.meant_by_declaration(name) {
            let cause = format!("no rule reads `{name}`; did you mean `{meant}`?");
            warnings.push(Problem::new(cause).at(name.as_str()).at(key));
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

/// A path loses its query, and has a `?` only where the caller wrote `%3F`.
fn queries_in_paths(domain: &Domain) -> Vec<Problem> {
    let mut warnings = Vec::new();
    for (place, conditions) in all_conditions(domain) {
        let tests = conditions
            .tests()
            .filter(|test| test.attribute == AttributeId::PATH);
        let mut patterns = tests.flat_map(|test| &test.patterns);
        if patterns.any(|pattern| pattern.outline.looks_for_a_query) {
            let cause = "a path is matched without its query, so this `regex` never sees one; send \
                the parameter as an attribute, and test that";
            warnings.push(place.warn(cause.into()));
        }
    }
    warnings
}
