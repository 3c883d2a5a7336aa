//! Gives StatsD names their Prometheus names and labels, by rules in statsd_exporter's form.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use regex::{Captures, Regex};
use serde::Deserialize;

/// The mappings with their patterns, in the order in which they are tried.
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

/// A name and its labels.
pub type PrometheusSeries = (String, Vec<(String, String)>);

impl Mapping {
    fn by_regex(pattern: &str, name: &str, labels: &[(&str, &str)]) -> Self {
        let labels = labels
            .iter()
            .map(|&(label, value)| (label.into(), value.into()));
        Self {
            pattern: pattern.into(),
            match_type: "regex".into(),
            name: name.into(),
            labels: labels.collect(),
            ..Self::default()
        }
    }

    fn is_regex(&self) -> bool {
        self.match_type == "regex"
    }

    fn compile(&self) -> Result<Regex, regex::Error> {
        if self.is_regex() {
            return Regex::new(&self.pattern);
        }
        // In a glob, each star captures one part of the name.
        let glob = regex::escape(&self.pattern).replace(r"\*", "([^.]*)");
        Regex::new(&format!("^{glob}$"))
    }

    fn apply(&self, captures: &Captures) -> Option<PrometheusSeries> {
        if self.action == "drop" {
            return None;
        }
        let expand = |template: &str| {
            let mut text = String::new();
            captures.expand(template, &mut text);
            text
        };
        let mut labels = Vec::new();
        for (label, template) in &self.labels {
            let value = expand(template);
            if !value.is_empty() {
                labels.push((label.clone(), value));
            }
        }
        Some((expand(&self.name), labels))
    }
}

impl Mapper {
    pub fn load(path: &Path) -> io::Result<Self> {
        Self::parse(&std::fs::read_to_string(path)?)
    }

    fn parse(text: &str) -> io::Result<Self> {
        let file: File = yaml_serde::from_str(text).map_err(io::Error::other)?;
        Self::new(file.mappings)
    }

    /// The names that envoyproxy/ratelimit gives when it has no file of mappings.
    pub fn standard() -> io::Result<Self> {
        let kinds = "total_hits|within_limit|near_limit|over_limit|shadow_mode|total_negative_hits";
        let of_rules = format!(
            r"^ratelimit\.service\.rate_limit\.([^.]*)\.([^.]*)(?:\.([^.]*))?(?:\..*)?\.({kinds})$"
        );
        Self::new(vec![
            Mapping::by_regex(
                &of_rules,
                "ratelimit_service_rate_limit_$4",
                &[("domain", "$1"), ("key1", "$2"), ("key2", "$3")],
            ),
            Mapping::by_regex(
                r"^ratelimit\.service\.call\.should_rate_limit\.(.*)$",
                "ratelimit_service_should_rate_limit_error",
                &[("err_type", "$1")],
            ),
            Mapping::by_regex(
                r"^ratelimit_server\.(.*)\.total_requests$",
                "ratelimit_service_total_requests",
                &[("grpc_method", "$1")],
            ),
        ])
    }

    fn new(mut mappings: Vec<Mapping>) -> io::Result<Self> {
        // statsd_exporter tries all globs before any regular expression.
        mappings.sort_by_key(Mapping::is_regex);
        let mut compiled = Vec::new();
        for mapping in mappings {
            let pattern = mapping.compile().map_err(io::Error::other)?;
            compiled.push((pattern, mapping));
        }
        Ok(Self(compiled))
    }

    /// None if the name is dropped. A name that no mapping matches stays as it is.
    pub fn map(&self, name: &str) -> Option<PrometheusSeries> {
        for (pattern, mapping) in &self.0 {
            if let Some(captures) = pattern.captures(name) {
                return mapping.apply(&captures);
            }
        }
        Some((name.to_owned(), Vec::new()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_come_first_and_a_star_is_one_part() {
        let mappings = "mappings:
          - { match: '^a', match_type: regex, action: drop }
          - { match: 'a.*', name: hits, labels: { key: $1, absent: $2 } }";
        let mapper = Mapper::parse(mappings).unwrap();
        let labels = vec![("key".to_owned(), "b".to_owned())];
        assert_eq!(mapper.map("a.b"), Some(("hits".to_owned(), labels)));
        assert_eq!(mapper.map("a.b.c"), None);
        assert_eq!(mapper.map("other"), Some(("other".to_owned(), Vec::new())));
    }
}
