//! Checks a document in envoyproxy/ratelimit's dialect, and adds it to its domain's tree.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::domain::{DescriptorDomain, Node, Pattern, Rate, Rule};
use crate::policy::{At, Count, Flag, Problem, Scalar, unknown};
use crate::protocol::TimeUnit;

/// Generated files spell out their defaults, as null among others, so nearly all is optional.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RawDomain {
    domain: Scalar,
    descriptors: Option<Vec<RawNode>>,
    #[serde(rename = "name")]
    _name: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a descriptor with a `key`")]
struct RawNode {
    key: Scalar,
    value: Option<Scalar>,
    descriptors: Option<Vec<RawNode>>,
    rate_limit: Option<RawRule>,
    shadow_mode: Option<Flag>,
    quota_mode: Option<Flag>,
    share_threshold: Option<Flag>,
    detailed_metric: Option<Flag>,
    value_to_metric: Option<Flag>,
    metadata: Option<Map<String, Value>>,
    #[serde(rename = "name")]
    _name: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a map with `unit` and `requests_per_unit`"
)]
struct RawRule {
    unit: Option<Scalar>,
    unit_multiplier: Option<Count>,
    requests_per_unit: Option<Count>,
    unlimited: Option<Flag>,
    name: Option<Scalar>,
    replaces: Option<Vec<Replaced>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with a `name`")]
struct Replaced {
    name: Option<Scalar>,
}

fn is_on(flag: Option<Flag>) -> bool {
    flag.is_some_and(|flag| flag.0)
}

fn text(raw: Option<Scalar>) -> String {
    raw.map(|text| text.0).unwrap_or_default()
}

/// What a node takes over from the levels above it.
struct Ancestry<'a> {
    path: &'a str,
    metric_has_values: bool,
}

/// After an error the domain may hold a part of the document, and must not be used.
pub fn add(domain: &mut DescriptorDomain, raw: RawDomain) -> Result<(), Problem> {
    if raw.domain.is_empty() {
        return Err(Problem::new("a domain needs a name").at("domain"));
    }
    domain.name = raw.domain.0;
    let ancestry = Ancestry {
        path: &domain.name,
        metric_has_values: false,
    };
    add_children(
        &mut domain.root,
        &mut domain.rules,
        &ancestry,
        raw.descriptors,
    )
}

fn add_children(
    parent: &mut Node,
    rules: &mut Vec<Rule>,
    ancestry: &Ancestry,
    children: Option<Vec<RawNode>>,
) -> Result<(), Problem> {
    for (index, child) in children.unwrap_or_default().into_iter().enumerate() {
        add_child(parent, rules, ancestry, child)
            .at(index)
            .at("descriptors")?;
    }
    Ok(())
}

fn add_child(
    parent: &mut Node,
    rules: &mut Vec<Rule>,
    ancestry: &Ancestry,
    raw: RawNode,
) -> Result<(), Problem> {
    let key = raw.key.0;
    if key.is_empty() {
        return Err(Problem::new("a descriptor needs a key").at("key"));
    }
    let value = text(raw.value);
    let separator = if value.is_empty() { "" } else { "_" };
    let path = format!("{}.{key}{separator}{value}", ancestry.path);
    let mut node = Node {
        pattern: Pattern::parse(&value),
        shares_count: is_on(raw.share_threshold),
        value_to_metric: is_on(raw.value_to_metric),
        value,
        ..Node::default()
    };
    if node.shares_count && node.pattern.is_none() {
        let problem = Problem::new("`share_threshold` needs a value with a `*`");
        return Err(problem.at("share_threshold"));
    }
    let ancestry = Ancestry {
        path: &path,
        metric_has_values: ancestry.metric_has_values || node.value_to_metric,
    };

    if let Some(limit) = raw.rate_limit {
        let rate = rate(&limit).at("rate_limit")?;
        let name = text(limit.name);
        let replaces = replaced_names(limit.replaces, &name)
            .at("replaces")
            .at("rate_limit")?;
        let detailed_metric = is_on(raw.detailed_metric);
        node.rule = Some(rules.len());
        rules.push(Rule {
            index: rules.len(),
            path: path.clone(),
            rate,
            name,
            replaces,
            shadow_mode: is_on(raw.shadow_mode),
            quota_mode: is_on(raw.quota_mode),
            detailed_metric,
            metric_has_values: ancestry.metric_has_values || detailed_metric,
            metadata: raw.metadata.unwrap_or_default(),
        });
    }
    add_children(&mut node, rules, &ancestry, raw.descriptors)?;

    let branches = parent.children.entry(key.into_bytes()).or_default();
    if branches.contains(&node.value) {
        return Err(Problem::new(format!("`{path}` is defined twice")));
    }
    branches.insert(node);
    Ok(())
}

fn replaced_names(raw: Option<Vec<Replaced>>, rule_name: &str) -> Result<Vec<String>, Problem> {
    let mut names = Vec::new();
    for replaced in raw.unwrap_or_default() {
        let name = text(replaced.name);
        if name.is_empty() || name == rule_name {
            return Err(Problem::new("each entry needs the name of another limit"));
        }
        names.push(name);
    }
    Ok(names)
}

/// None if the rule is unlimited.
fn rate(raw: &RawRule) -> Result<Option<Rate>, Problem> {
    let requests = narrow(raw.requests_per_unit).at("requests_per_unit")?;
    let multiplier = narrow(raw.unit_multiplier).at("unit_multiplier")?;
    let unit_name = raw.unit.as_deref().unwrap_or_default();
    let unit = TimeUnit::ALL
        .into_iter()
        .find(|unit| unit.name().eq_ignore_ascii_case(unit_name));
    if is_on(raw.unlimited) {
        return match unit {
            Some(_) => Err(Problem::new("an unlimited rule has no unit").at("unit")),
            None => Ok(None),
        };
    }
    let Some(unit) = unit else {
        let units = TimeUnit::ALL.map(|unit| unit.name().to_lowercase());
        let cause = unknown("unit", unit_name, units.iter().map(String::as_str));
        return Err(Problem::new(cause).at("unit"));
    };
    if multiplier == Some(0) {
        return Err(Problem::new("the least is 1").at("unit_multiplier"));
    }
    Ok(Some(Rate {
        requests: requests.unwrap_or(0),
        unit,
        multiplier,
    }))
}

/// Envoy's protocol has 32 bits for these figures.
fn narrow(count: Option<Count>) -> Result<Option<u32>, String> {
    let Some(count) = count else {
        return Ok(None);
    };
    let count = u32::try_from(count.0).map_err(|_| format!("the most is {}", u32::MAX))?;
    Ok(Some(count))
}
