//! Finds the domains in a file. A YAML document is a domain, or it is a ConfigMap or Helm values
//! with domains somewhere inside.

use std::path::Path;

use serde::de::DeserializeOwned;

use super::compile::compile;
use super::domain::Domain;
use super::pattern::PatternCompiler;
use super::read::{
    At, Budget, Node, PolicyError, Problem, Scalar, Source, Value, deserialize, near_miss,
};

/// How deep YAML may stand in the strings of other YAML. A ConfigMap needs one level.
const MAX_TEXT_DEPTH: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Weir,
    /// The domain has `descriptors`, or only a name. A policy knows nothing of it but that name.
    Foreign,
}

/// Gives a problem at one node its file, line and column.
type Locate<'a> = &'a dyn Fn(Problem) -> PolicyError;

/// One domain as it is written, before it is checked.
pub struct Document<'a> {
    pub name: String,
    pub dialect: Dialect,
    node: &'a Node<'a>,
    locate: Locate<'a>,
    patterns: &'a mut PatternCompiler,
}

impl Document<'_> {
    /// Compiles a domain in weir's dialect.
    pub fn compile(self) -> Result<Domain, PolicyError> {
        let (mut domain, warnings) = compile(self.node, self.patterns).map_err(self.locate)?;
        domain.warnings = warnings.into_iter().map(self.locate).collect();
        Ok(domain)
    }

    /// Reads the document as a `T` and hands that to `check`. Any problem gets its place.
    pub fn read<T: DeserializeOwned, R>(
        &self,
        check: impl FnOnce(T) -> Result<R, Problem>,
    ) -> Result<R, PolicyError> {
        deserialize(self.node).and_then(check).map_err(self.locate)
    }

    pub fn error(&self, problem: Problem) -> PolicyError {
        (self.locate)(problem)
    }

    /// Its file and line, for a message about another document.
    pub fn place(&self) -> String {
        let located = self.error(Problem::new("").at("domain"));
        let line = located.line.unwrap_or(1);
        format!("{}:{line}", located.file.display())
    }

    pub(super) fn has_only_a_name(&self) -> bool {
        has_only_a_name(self.node)
    }
}

/// What [`for_each_domain`] finds: a domain, or a mistake that belongs to no domain with a name.
pub type Found<'a> = Result<Document<'a>, PolicyError>;

/// Hands over all that it finds in a file, until `take` returns an error. After a mistake it goes on
/// with the next domain, as far as the YAML can be read. Returns a warning if it finds nothing.
pub fn for_each_domain<E>(
    source: &Source,
    mut take: impl FnMut(Found) -> Result<(), E>,
) -> Result<Option<PolicyError>, E> {
    let mut outcome = Ok(());
    let mut is_empty = true;
    let mut search = Search {
        report: &mut |found| {
            is_empty = false;
            if outcome.is_ok() {
                outcome = take(found);
            }
        },
        budget: Budget::default(),
        patterns: PatternCompiler::default(),
        text_depth: 0,
    };
    search.source(source, &|error| error);
    outcome?;
    let cause = "this file has no domain, so it limits nothing; restore it or delete it";
    Ok(is_empty.then(|| PolicyError::about(&source.path, cause)))
}

/// The search of one file. All that is in it shares one budget and one set of regexes.
struct Search<'r> {
    report: &'r mut dyn FnMut(Found),
    budget: Budget,
    patterns: PatternCompiler,
    text_depth: usize,
}

impl Search<'_> {
    /// The source is the file, or a string in it. `in_file` turns an error in the source into one
    /// in the file.
    fn source(&mut self, source: &Source, in_file: &dyn Fn(PolicyError) -> PolicyError) {
        let mut documents = source.documents();
        loop {
            match documents.next(&mut self.budget) {
                Ok(Some(root)) => {
                    self.root(&root, &|problem| in_file(source.locate(&root, &problem)))
                }
                Ok(None) => return,
                Err(error) => return (self.report)(Err(in_file(error))),
            }
        }
    }

    fn root(&mut self, root: &Node, locate: Locate) {
        let has = |key: &str| root.get(key).is_some();
        if has("domain") || has("limits") || has("descriptors") {
            return self.domain(root, locate);
        }
        // Other Kubernetes objects are passed over. Anything else is read as a domain, so that its
        // author learns what is missing.
        if !self.embedded(root, locate) && !has("apiVersion") {
            self.domain(root, locate);
        }
    }

    fn domain(&mut self, node: &Node, locate: Locate) {
        let dialect = dialect_of(node);
        let found = match self.name_of(node, dialect) {
            Ok(name) => Ok(Document {
                name,
                dialect,
                node,
                locate,
                patterns: &mut self.patterns,
            }),
            Err(problem) => Err(locate(problem)),
        };
        (self.report)(found);
    }

    fn name_of(&mut self, node: &Node, dialect: Dialect) -> Result<String, Problem> {
        if let Some(name) = node.get("domain") {
            let Scalar(name) = deserialize(name).at("domain")?;
            return Ok(name);
        }
        // Compiling gives the better message, since it notices a misspelt `domain`.
        if dialect == Dialect::Weir {
            compile(node, &mut self.patterns)?;
        }
        Err(Problem::new("missing field `domain`"))
    }

    /// Looks through a ConfigMap or Helm values, and returns whether any domain was in there.
    fn embedded(&mut self, node: &Node, locate: Locate) -> bool {
        let has = |key: &str| node.get(key).is_some();
        if has("domain") && (has("limits") || keys(node).any(means_descriptors)) {
            self.domain(node, locate);
            return true;
        }
        let mut found = false;
        match &node.value {
            Value::Map(entries) => {
                for (key, value) in entries.iter() {
                    let key = key.as_str().unwrap_or_default();
                    found |= self.embedded(value, &|problem| locate(problem.at(key)));
                }
            }
            Value::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    found |= self.embedded(item, &|problem| locate(problem.at(index)));
                }
            }
            Value::Text(text) if is_policy_text(text) => {
                self.text(text, locate);
                found = true;
            }
            Value::Text(_) | Value::Plain(_) | Value::ForeignTag(_) | Value::Null => {}
        }
        found
    }

    /// Reads a string as a file. An error names the string's place, and then the place within it.
    fn text(&mut self, text: &str, locate: Locate) {
        if self.text_depth == MAX_TEXT_DEPTH {
            let cause = format!("YAML stands in strings more than {MAX_TEXT_DEPTH} levels deep");
            return (self.report)(Err(locate(Problem::new(cause))));
        }
        let inner = Source::new(Path::new("its text"), text);
        self.text_depth += 1;
        self.source(&inner, &|error| locate(Problem::new(error)));
        self.text_depth -= 1;
    }
}

fn dialect_of(node: &Node) -> Dialect {
    let is_foreign = has_only_a_name(node)
        || node.get("descriptors").is_some()
        || (node.get("limits").is_none() && has_misnamed_descriptors(node));
    if is_foreign {
        Dialect::Foreign
    } else {
        Dialect::Weir
    }
}

fn has_only_a_name(node: &Node) -> bool {
    let is_name = |key: &Node| matches!(key.as_str(), Some("domain" | "name"));
    node.entries()
        .is_ok_and(|entries| entries.iter().all(|(key, _)| is_name(key)))
}

/// The author of such a document should be offered the other dialect's keys, and not weir's.
fn has_misnamed_descriptors(node: &Node) -> bool {
    let is_descriptor = |item: &Node| item.get("rate_limit").or(item.get("descriptors")).is_some();
    let entries = node.entries().unwrap_or_default();
    let mut items = entries
        .iter()
        .flat_map(|(_, value)| value.items().unwrap_or_default());
    keys(node).any(means_descriptors) || items.any(is_descriptor)
}

fn keys<'n>(node: &'n Node) -> impl Iterator<Item = &'n str> {
    let entries = node.entries().unwrap_or_default();
    entries.iter().filter_map(|(key, _)| key.as_str())
}

fn means_descriptors(key: &str) -> bool {
    key == "descriptors" || near_miss(key, ["descriptors"]).is_some()
}

fn is_policy_text(text: &str) -> bool {
    let top_keys = || {
        let lines = text.lines().filter(|line| !line.starts_with([' ', '#']));
        lines.filter_map(|line| Some(line.split_once(':')?.0))
    };
    top_keys().any(|key| key == "domain")
        && top_keys().any(|key| key == "limits" || means_descriptors(key))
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
    fn misnamed_descriptors_are_still_the_other_dialect() {
        for text in [
            "domain: a\ndescriptor: []",
            "domain: a\nDescriptors: []",
            "domain: a\nrules: [{ key: k, rate_limit: {} }]",
            "apiVersion: v1\ndata: \"domain: a\\ndescriptor: []\"",
            "config: { domain: a, descripters: [] }",
        ] {
            assert_eq!(found(text), ["foreign a"], "{text}");
        }
        assert_eq!(found("domain: a\nlimits: []\ndescriptor: []"), ["line 3"]);
    }

    #[test]
    fn domains_before_broken_yaml_are_found() {
        let found = found("domain: a\nlimits: []\n---\ndomain: b\nlimits: }\n");
        assert_eq!(found, ["a", "line 5"]);
    }

    #[test]
    fn a_mistake_in_a_config_map_has_both_its_places() {
        let text =
            "apiVersion: v1\ndata:\n  a: |\n    domain: a\n    limits: [{ name: b, rate: 5 }]";
        let source = Source::new(Path::new("file"), text);
        let error = for_each_domain(&source, |found| found?.compile().map(drop)).unwrap_err();
        let place = "file:3:3: data.a: its text:2:21: limits[0].rate: ";
        assert!(error.to_string().starts_with(place), "{error}");
    }

    #[test]
    fn the_texts_in_a_file_share_its_budget() {
        let items = vec!["x"; 600].join(",");
        let aliases = vec!["*a"; 600].join(",");
        let inner = format!("domain: a\ndescriptors: [&a [{items}], {aliases}]");
        let text = format!("apiVersion: v1\na: {inner:?}\nb: {inner:?}");
        assert_eq!(found(&text), ["foreign a", "line 3"]);
    }

    #[test]
    fn texts_in_texts_are_searched_to_a_bound() {
        let mut text = String::from("domain: core\nlimits: []");
        for depth in 1..=MAX_TEXT_DEPTH + 1 {
            text = format!("apiVersion: v1\ndata: {text:?}\n---\ndomain: d{depth}\nlimits: []");
            let is_found = found(&text).contains(&"core".to_owned());
            assert_eq!(is_found, depth <= MAX_TEXT_DEPTH);
        }
    }
}
