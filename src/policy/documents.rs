//! Finds the domains in a file. A YAML document is a domain, or it is a ConfigMap or Helm values
//! with domains somewhere inside.

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use yaml_serde::Value;

use super::compile;
use super::domain::Domain;
use super::read::{Locate, PolicyError, Problem, Scalar, Source, shaped};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Weir,
    /// The domain has `descriptors`, or only a name. A [`super::Policy`] knows nothing but its name.
    Foreign,
}

/// One domain as it is written, before it is checked.
pub struct Document<'a> {
    pub name: String,
    pub dialect: Dialect,
    value: Value,
    locate: Locate<'a>,
}

impl Document<'_> {
    /// Compiles a domain in weir's dialect.
    pub fn compile(self) -> Result<Domain, PolicyError> {
        self.read(|raw| compile::domain(raw, 0))
    }

    /// Reads the document as a `T` and hands that to `check`. Any problem gets its file and line.
    pub fn read<T: DeserializeOwned, R>(
        self,
        check: impl FnOnce(T) -> Result<R, Problem>,
    ) -> Result<R, PolicyError> {
        shaped(self.value).and_then(check).map_err(self.locate)
    }

    pub fn error(&self, problem: Problem) -> PolicyError {
        (self.locate)(problem)
    }
}

/// What [`for_each_domain`] finds: a domain, or a mistake that belongs to no domain with a name.
pub type Found<'a> = Result<Document<'a>, PolicyError>;

/// Hands over all that it finds in a file, until `take` returns an error. After a mistake it goes on
/// with the next domain, as far as the YAML can be read.
pub fn for_each_domain<E>(
    source: &Source,
    mut take: impl FnMut(Found) -> Result<(), E>,
) -> Result<(), E> {
    let mut outcome = Ok(());
    search_file(source, &mut |found| {
        if outcome.is_ok() {
            outcome = take(found);
        }
    });
    outcome
}

type Sink<'s> = &'s mut dyn FnMut(Found);

fn search_file(source: &Source, sink: Sink) {
    let read = source.for_each_located(|value, locate| search_document(value, locate, sink));
    if let Err(error) = read {
        sink(Err(error));
    }
}

fn search_document(value: Value, locate: Locate, sink: Sink) {
    let has = |key: &str| value.get(key).is_some();
    let is_domain = has("domain") || has("limits") || has("descriptors");
    if !is_domain && (search_embedded(&value, locate, sink) || has("apiVersion")) {
        return;
    }
    sink(document(value, locate));
}

fn document(value: Value, locate: Locate) -> Found {
    let has_only_a_name = value
        .as_mapping()
        .is_some_and(|map| map.keys().all(|key| key == "domain" || key == "name"));
    let dialect = if has_only_a_name || value.get("descriptors").is_some() {
        Dialect::Foreign
    } else {
        Dialect::Weir
    };
    let name = value.get("domain").map(Scalar::deserialize);
    let mut document = Document {
        name: String::new(),
        dialect,
        value,
        locate,
    };
    match name {
        Some(Ok(name)) => document.name = name.0,
        Some(Err(error)) => return Err(locate(Problem::new(error).at("domain"))),
        None => {
            // Compiling gives the better message, since it notices a misspelt `domain`.
            if dialect == Dialect::Weir {
                document.compile()?;
            }
            return Err(locate(Problem::new("missing field `domain`")));
        }
    }
    Ok(document)
}

/// Looks through a ConfigMap or Helm values, and returns whether any domain was in there.
fn search_embedded(node: &Value, locate: Locate, sink: Sink) -> bool {
    let mut found = false;
    match node {
        Value::Mapping(map)
            if map.contains_key("domain")
                && (map.contains_key("descriptors") || map.contains_key("limits")) =>
        {
            sink(document(node.clone(), locate));
            found = true;
        }
        Value::Mapping(map) => {
            for (key, value) in map {
                let key = key.as_str().unwrap_or_default();
                found |= search_embedded(value, &|problem| locate(problem.at(key)), sink);
            }
        }
        Value::Sequence(items) => {
            for (index, item) in items.iter().enumerate() {
                found |= search_embedded(item, &|problem| locate(problem.at(index)), sink);
            }
        }
        Value::String(text) if is_policy_text(text) => {
            search_text(text, locate, sink);
            found = true;
        }
        _ => {}
    }
    found
}

fn is_policy_text(text: &str) -> bool {
    let has_key = |key: &str| text.lines().any(|line| line.starts_with(key));
    has_key("domain:") && (has_key("descriptors:") || has_key("limits:"))
}

/// Reads a string as a file. An error names the string's line, and then the line within it.
fn search_text(text: &str, locate: Locate, sink: Sink) {
    let inner = Source::new(Path::new("its text"), text);
    let read = inner.for_each_located(|value, locate_inner| {
        let locate_both = |problem| locate(Problem::new(locate_inner(problem)));
        search_document(value, &locate_both, sink);
    });
    if let Err(error) = read {
        sink(Err(locate(Problem::new(error))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The name of each domain that is right, and the line of each mistake.
    fn found(text: &str) -> Vec<String> {
        let mut all = Vec::new();
        let source = Source::new(Path::new("file"), text);
        let searched = for_each_domain(&source, |found| {
            let name = found.and_then(|document| match document.dialect {
                Dialect::Weir => Ok(document.compile()?.name),
                Dialect::Foreign => Ok(format!("foreign {}", document.name)),
            });
            all.push(name.unwrap_or_else(|error| format!("line {}", error.line.unwrap())));
            Ok::<(), ()>(())
        });
        searched.unwrap();
        all
    }

    #[test]
    fn a_mistake_in_one_domain_hides_no_other() {
        let documents = [
            "domain: a\nlimits: 5\n",
            "domian: b\nlimits: []\n",
            "domain: c\nlimits: []\n",
            "domain: 4\n",
        ];
        let expected = ["line 2", "line 4", "c", "foreign 4"];
        assert_eq!(found(&documents.join("---\n")), expected);

        let config_map = "apiVersion: v1\ndata:\n  a: \"domain: a\\nlimits: [\"\n  b: \"domain: b\\nlimits: []\"\n";
        assert_eq!(found(config_map), ["line 3", "b"]);
    }

    #[test]
    fn domains_before_broken_yaml_are_found() {
        let found = found("domain: a\nlimits: []\n---\ndomain: b\nlimits: }\n");
        assert_eq!(found, ["a", "line 5"]);
    }
}
