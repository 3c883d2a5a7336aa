//! Tells what a YAML document is, and adds it to a policy.

use std::path::Path;

use yaml_serde::Value;

use super::read::{At, Problem, Source, shaped};
use super::tree::{self, RawTree, Tree};
use super::{Policy, compile};

impl Policy {
    /// Adds a domain that did not come from a file, in the shape that a file would give it.
    pub fn add_document(&mut self, document: &serde_json::Value) -> Result<(), String> {
        self.add(yaml_serde::to_value(document).map_err(|error| error.to_string())?)
            .map_err(|problem| problem.to_string())
    }

    pub(super) fn add(&mut self, document: Value) -> Result<(), Problem> {
        let has = |key: &str| document.get(key).is_some();
        let is_domain = ["domain", "limits", "descriptors"].into_iter().any(has);
        if !is_domain && (self.add_embedded(&document)? || has("apiVersion")) {
            return Ok(());
        }
        let only_named = document
            .as_mapping()
            .is_some_and(|map| map.keys().all(|key| key == "domain" || key == "name"));
        if has("descriptors") || only_named {
            self.add_tree(shaped(document)?)
        } else {
            self.add_domain(document)
        }
    }

    fn add_domain(&mut self, document: Value) -> Result<(), Problem> {
        let domain = compile::domain(shaped(document)?, self.domains.len())?;
        let name = domain.name.clone();
        let is_taken = self.trees.contains_key(name.as_bytes());
        if self
            .domains
            .insert(name.clone().into_bytes(), domain)
            .is_some()
            || is_taken
        {
            Err(twice(&name))
        } else {
            Ok(())
        }
    }

    fn add_tree(&mut self, written: RawTree) -> Result<(), Problem> {
        let (name, index) = (written.domain.as_bytes().to_vec(), self.trees.len());
        if self.domains.contains_key(&name)
            || (self.trees.contains_key(&name) && !self.tree_settings.merge_domains)
        {
            return Err(twice(&written.domain));
        }
        tree::add(
            self.trees
                .entry(name)
                .or_insert_with(|| Tree::numbered(index)),
            written,
        )
    }

    /// Looks through a ConfigMap or Helm values, and returns whether any domain was in there.
    fn add_embedded(&mut self, node: &Value) -> Result<bool, Problem> {
        let mut found = false;
        match node {
            Value::Mapping(map)
                if map.contains_key("domain")
                    && ["descriptors", "limits"]
                        .iter()
                        .any(|key| map.contains_key(key)) =>
            {
                self.add(node.clone())?;
                found = true;
            }
            Value::Mapping(map) => {
                for (key, value) in map {
                    found |= self
                        .add_embedded(value)
                        .at(key.as_str().unwrap_or_default())?;
                }
            }
            Value::Sequence(items) => {
                for (index, item) in items.iter().enumerate() {
                    found |= self.add_embedded(item).at(index)?;
                }
            }
            Value::String(text)
                if [&["domain:"][..], &["descriptors:", "limits:"]]
                    .iter()
                    .all(|keys| has_line(text, keys)) =>
            {
                let inner = Source::new(Path::new("its text"), text);
                inner
                    .for_each_document(|document| self.add(document))
                    .map_err(Problem::new)?;
                found = true;
            }
            _ => {}
        }
        Ok(found)
    }
}

fn has_line(text: &str, starts: &[&str]) -> bool {
    text.lines()
        .any(|line| starts.iter().any(|start| line.starts_with(start)))
}

fn twice(domain: &str) -> Problem {
    Problem::new(format!("domain `{domain}` is defined twice")).at("domain")
}
