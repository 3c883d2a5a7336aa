//! Gives StatsD names their Prometheus names and labels, by rules in statsd_exporter's form.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use regex::Regex;
use serde::Deserialize;

pub struct Mapper(Vec<(Regex, Mapping)>);

#[derive(Deserialize)]
struct File {
    mappings: Vec<Mapping>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mapping {
    #[serde(rename = "match")]
    pattern: String,
    match_type: String,
    action: String,
    name: String,
    labels: BTreeMap<String, String>,
}

impl Mapper {
    pub fn load(path: &Path) -> io::Result<Self> {
        let file: File =
            yaml_serde::from_str(&std::fs::read_to_string(path)?).map_err(io::Error::other)?;
        Self::new(file.mappings)
    }

    /// What envoyproxy/ratelimit does without a file.
    pub fn standard() -> io::Result<Self> {
        let kinds = "total_hits|within_limit|near_limit|over_limit|shadow_mode|total_negative_hits";
        let of_rules = format!(
            r"^ratelimit\.service\.rate_limit\.([^.]*)\.([^.]*)(?:\.([^.]*))?(?:\..*)?\.({kinds})$"
        );
        let mappings = [
            (
                &*of_rules,
                "ratelimit_service_rate_limit_$4",
                &[("domain", "$1"), ("key1", "$2"), ("key2", "$3")][..],
            ),
            (
                r"^ratelimit\.service\.call\.should_rate_limit\.(.*)$",
                "ratelimit_service_should_rate_limit_error",
                &[("err_type", "$1")],
            ),
            (
                r"^ratelimit_server\.(.*)\.total_requests$",
                "ratelimit_service_total_requests",
                &[("grpc_method", "$1")],
            ),
        ];
        Self::new(mappings.map(|(pattern, name, labels)| {
            Mapping {
                pattern: pattern.into(),
                match_type: "regex".into(),
                name: name.into(),
                labels: labels
                    .iter()
                    .map(|(label, value)| ((*label).to_owned(), (*value).to_owned()))
                    .collect(),
                ..Mapping::default()
            }
        }))
    }

    /// Globs are tried before regular expressions.
    fn new(mappings: impl IntoIterator<Item = Mapping>) -> io::Result<Self> {
        let mut compiled = Vec::new();
        for mapping in mappings {
            let glob = || {
                format!(
                    "^{}$",
                    regex::escape(&mapping.pattern).replace(r"\*", "([^.]*)")
                )
            };
            let pattern = if mapping.match_type == "regex" {
                mapping.pattern.clone()
            } else {
                glob()
            };
            compiled.push((Regex::new(&pattern).map_err(io::Error::other)?, mapping));
        }
        compiled.sort_by_key(|(_, mapping)| mapping.match_type == "regex");
        Ok(Self(compiled))
    }

    /// None if the name is dropped. One that no rule matches keeps its name.
    pub fn map(&self, name: &str) -> Option<(String, Vec<(String, String)>)> {
        let Some((found, mapping)) = self
            .0
            .iter()
            .find_map(|(pattern, mapping)| Some((pattern.captures(name)?, mapping)))
        else {
            return Some((name.to_owned(), Vec::new()));
        };
        let expanded = |template: &str| {
            let mut text = String::new();
            found.expand(template, &mut text);
            text
        };
        let labels = mapping
            .labels
            .iter()
            .map(|(label, value)| (label.clone(), expanded(value)))
            .filter(|(_, value)| !value.is_empty());
        (mapping.action != "drop").then(|| (expanded(&mapping.name), labels.collect()))
    }
}
