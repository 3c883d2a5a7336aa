//! Checks an envoyproxy/ratelimit file, and adds it to its domain's tree.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::{Node, Rule, TimeUnit, Tree, TreePace};
use crate::policy::quantity::Count;
use crate::policy::read::{At, Flag, Problem, Scalar, unknown};

/// Generated files spell out their defaults, as null among others, so nearly all is optional.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RawTree {
    pub domain: Scalar,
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

fn text(written: Option<Scalar>) -> String {
    written.map(|text| text.0).unwrap_or_default()
}

pub fn add(tree: &mut Tree, written: RawTree) -> Result<(), Problem> {
    if written.domain.is_empty() {
        return Err(Problem::new("a domain needs a name").at("domain"));
    }
    tree.name = written.domain.0;
    add_children(
        &mut tree.root,
        &mut tree.rules,
        &tree.name,
        false,
        written.descriptors,
    )
}

fn add_children(
    parent: &mut Node,
    rules: &mut Vec<Rule>,
    path: &str,
    names_values: bool,
    written: Option<Vec<RawNode>>,
) -> Result<(), Problem> {
    let mut children = written.into_iter().flatten().enumerate();
    children.try_for_each(|(index, child)| {
        add_child(parent, rules, path, names_values, child)
            .at(index)
            .at("descriptors")
    })
}

fn add_child(
    parent: &mut Node,
    rules: &mut Vec<Rule>,
    path: &str,
    names_values: bool,
    written: RawNode,
) -> Result<(), Problem> {
    let (key, value) = (written.key.0, text(written.value));
    let path = format!(
        "{path}.{key}{}{value}",
        if value.is_empty() { "" } else { "_" }
    );
    let mut node = Node {
        parts: value.split('*').map(Vec::from).collect(),
        shares: is_on(written.share_threshold),
        value_to_metric: is_on(written.value_to_metric),
        value,
        ..Node::default()
    };
    let (is_pattern, names_values) = (node.parts.len() > 1, names_values || node.value_to_metric);
    if key.is_empty() {
        return Err(Problem::new("a descriptor needs a key").at("key"));
    }
    if node.shares && !is_pattern {
        return Err(
            Problem::new("`share_threshold` needs a value with a `*`").at("share_threshold")
        );
    }

    if let Some(limit) = written.rate_limit {
        let pace = pace(&limit).at("rate_limit")?;
        let (name, detailed_metric) = (text(limit.name), is_on(written.detailed_metric));
        let replaces: Vec<String> = limit
            .replaces
            .into_iter()
            .flatten()
            .map(|replaced| text(replaced.name))
            .collect();
        if replaces
            .iter()
            .any(|other| other.is_empty() || *other == name)
        {
            return Err(Problem::new("each entry needs the name of another limit")
                .at("replaces")
                .at("rate_limit"));
        }
        node.rule = Some(rules.len());
        rules.push(Rule {
            index: rules.len(),
            path: path.clone(),
            pace,
            name,
            replaces,
            shadow_mode: is_on(written.shadow_mode),
            quota_mode: is_on(written.quota_mode),
            detailed_metric,
            names_values: names_values || detailed_metric,
            metadata: written.metadata.unwrap_or_default(),
        });
    }
    add_children(&mut node, rules, &path, names_values, written.descriptors)?;

    let (branches, value) = (
        parent.children.entry(key.into_bytes()).or_default(),
        node.value.clone().into_bytes(),
    );
    if let [first, _, ..] = &node.parts[..] {
        branches.patterns.under(first).push(branches.by_value.len());
    }
    match branches.by_value.insert(value, node) {
        Some(_) => Err(Problem::new(format!("`{path}` is defined twice"))),
        None => Ok(()),
    }
}

fn pace(written: &RawRule) -> Result<Option<TreePace>, Problem> {
    let name = written.unit.as_deref().unwrap_or_default();
    let narrow = |count: Option<Count>| {
        count
            .map(|count| u32::try_from(count.0).map_err(|_| format!("the most is {}", u32::MAX)))
            .transpose()
    };
    let (requests, multiplier) = (
        narrow(written.requests_per_unit).at("requests_per_unit")?,
        narrow(written.unit_multiplier).at("unit_multiplier")?,
    );
    match (
        TimeUnit::ALL
            .into_iter()
            .find(|unit| unit.name().eq_ignore_ascii_case(name)),
        is_on(written.unlimited),
    ) {
        (None, true) => Ok(None),
        (Some(_), true) => Err(Problem::new("an unlimited rule has no unit").at("unit")),
        (Some(_), false) if multiplier == Some(0) => {
            Err(Problem::new("the least is 1").at("unit_multiplier"))
        }
        (Some(unit), false) => Ok(Some(TreePace {
            requests: requests.unwrap_or(0),
            unit,
            multiplier,
        })),
        (None, false) => {
            let units = TimeUnit::ALL.map(|unit| unit.name().to_lowercase());
            Err(Problem::new(unknown("unit", name, units.iter().map(String::as_str))).at("unit"))
        }
    }
}
