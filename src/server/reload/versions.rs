//! Decides for each domain by itself whether a reload takes its new version or keeps the running
//! one. This is pure: it is handed the files' text.
//!
//! | The files now have the domain | Then it is |
//! |---|---|
//! | Without a mistake | Taken, from whichever file |
//! | With a mistake, or twice | Kept, or left out if it is new |
//! | As a bare name, where it had `limits` | Kept |
//! | Nowhere, but an obscure file may hold it | Kept |
//! | Merged from several documents, and an obscure file may hold another | Kept |
//! | Nowhere | Removed, unless no domain at all would be left |
//!
//! A file is *obscure* if it is not certain which domains it is meant to hold. It cannot be read,
//! its YAML is broken, it has become blank, or it has a mistake in a document with no name, or with
//! one that is new to the file. It may hold the domains that came from it, and those that its text names. The second is what
//! keeps a domain whose file was renamed, or which was moved, in the same edit as the mistake.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::compat::{DescriptorSettings, Ruleset, RulesetBuilder};
use crate::policy::{Dialect, Document, PolicyError, Source, for_each_domain};

/// A failure goes into a log line and a probe's answer, so it lists no more mistakes or domains.
const MOST_LISTED: usize = 10;

/// Each file's text, or why it cannot be read. An unchanged file must keep its `Arc`.
pub type Contents = BTreeMap<PathBuf, Result<Arc<Source>, PolicyError>>;

/// What an attempt to reload comes to. With several domains it can have both parts.
#[derive(Default)]
pub struct Reload {
    /// The rules to run from now on, if they differ.
    pub rules: Option<Ruleset>,
    /// Why the replica does not run all that it was given.
    pub failure: Option<String>,
}

impl Reload {
    pub fn of(rules: Ruleset) -> Self {
        Self {
            rules: Some(rules),
            failure: None,
        }
    }

    pub fn failed(cause: String) -> Self {
        Self {
            rules: None,
            failure: Some(cause),
        }
    }
}

/// The text that a domain was compiled from, and can be compiled from again.
#[derive(Clone)]
struct Version {
    dialect: Dialect,
    /// There are several only if documents are merged.
    sources: Vec<Arc<Source>>,
}

impl Version {
    fn came_from(&self, path: &Path) -> bool {
        self.sources.iter().any(|source| source.path == path)
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        let addresses = self.sources.iter().map(Arc::as_ptr);
        addresses.eq(other.sources.iter().map(Arc::as_ptr))
    }
}

type ByDomain = BTreeMap<String, Version>;

/// The version of each domain that the replica runs.
pub struct Versions {
    settings: DescriptorSettings,
    running: ByDomain,
}

impl Versions {
    pub fn new(settings: DescriptorSettings) -> Self {
        Self {
            settings,
            running: ByDomain::new(),
        }
    }

    /// Takes every domain, or returns the mistakes.
    pub fn start(&mut self, contents: &Contents) -> Result<Ruleset, String> {
        let attempt = Attempt::on(contents, self);
        if !attempt.mistakes.is_empty() {
            return Err(list(&attempt.mistakes, "\n"));
        }
        let rules = attempt.builder.finish();
        self.running = attempt.found;
        Ok(rules)
    }

    /// `folder` is where the files are, for messages.
    pub fn reload(&mut self, folder: &Path, contents: &Contents) -> Reload {
        let mut attempt = Attempt::on(contents, self);
        let kept = attempt.kept();
        attempt.restore(&kept);
        if attempt.found.is_empty() && !self.running.is_empty() {
            let cause = "no policy here; the last domains stay until there are others";
            attempt
                .mistakes
                .push(PolicyError::about(folder, cause).to_string());
            return Reload::failed(list(&attempt.mistakes, "\n"));
        }

        let mut failure = (!attempt.mistakes.is_empty()).then(|| list(&attempt.mistakes, "\n"));
        if let Some(failure) = &mut failure
            && !kept.is_empty()
        {
            let names: Vec<_> = kept.keys().map(|name| format!("`{name}`")).collect();
            *failure += &format!("\nkept as before: {}", list(&names, ", "));
        }
        let rules = (attempt.found != self.running).then(|| attempt.builder.finish());
        self.running = attempt.found;
        Reload { rules, failure }
    }
}

/// One pass over all the files.
struct Attempt<'a> {
    versions: &'a Versions,
    /// Holds the domains in `found`, compiled.
    builder: RulesetBuilder,
    found: ByDomain,
    /// The domains that have a mistake.
    rejected: BTreeSet<String>,
    /// The name of each document, with its file.
    documents: Vec<(String, &'a Source)>,
    /// The obscure files, each with its text if that can be read.
    obscure: BTreeMap<&'a Path, Option<&'a str>>,
    mistakes: Vec<String>,
}

impl<'a> Attempt<'a> {
    fn on(contents: &'a Contents, versions: &'a Versions) -> Self {
        let mut attempt = Self {
            versions,
            builder: RulesetBuilder::new(versions.settings.clone()),
            found: ByDomain::new(),
            rejected: BTreeSet::new(),
            documents: Vec::new(),
            obscure: BTreeMap::new(),
            mistakes: Vec::new(),
        };
        for (path, content) in contents {
            match content {
                Ok(source) => attempt.add_file(source),
                Err(error) => {
                    attempt.mistakes.push(error.to_string());
                    attempt.obscure.insert(path, None);
                }
            }
        }
        attempt.suspect_new_names();
        attempt
    }

    /// A rejected name that is new to its file, or is in it twice, may stand where another was meant. It can be
    /// misspelt, on its way to a rename, or pasted from another file.
    fn suspect_new_names(&mut self) {
        let mut seen = BTreeSet::new();
        for (name, source) in &self.documents {
            let is_repeated = !seen.insert((name, &source.path));
            let running = self.versions.running.get(name);
            let is_new = !running.is_some_and(|version| version.came_from(&source.path));
            if (is_new || is_repeated) && self.rejected.contains(name) {
                self.obscure.insert(&source.path, Some(&source.text));
            }
        }
    }

    fn add_file(&mut self, source: &'a Arc<Source>) {
        // A write that failed, as on a full disk, leaves a blank file.
        if source.text.trim().is_empty() && self.gave_a_domain(&source.path) {
            let cause = "no policy here; to remove its domains, delete the file";
            self.add_obscure(source, &PolicyError::about(&source.path, cause));
            return;
        }
        let Ok(warning) = for_each_domain(source, |found| {
            match found {
                Ok(document) => self.add_document(source, document),
                Err(error) => self.add_obscure(source, &error),
            }
            Ok::<(), Infallible>(())
        });
        if let Some(warning) = warning {
            self.builder.warn_of_file(warning);
        }
    }

    fn add_obscure(&mut self, source: &'a Source, error: &PolicyError) {
        self.mistakes.push(error.to_string());
        self.obscure.insert(&source.path, Some(&source.text));
    }

    fn add_document(&mut self, source: &'a Arc<Source>, document: Document) {
        let name = document.name.clone();
        self.documents.push((name.clone(), source));
        if self.rejected.contains(&name) {
            return;
        }
        let dialect = document.dialect;
        match self.compile(source, document) {
            Ok(()) => {
                let sources = Vec::new();
                let version = self
                    .found
                    .entry(name)
                    .or_insert(Version { dialect, sources });
                if !version.came_from(&source.path) {
                    version.sources.push(source.clone());
                }
            }
            Err(error) => {
                self.mistakes.push(error.to_string());
                self.builder.remove(&name);
                self.found.remove(&name);
                self.rejected.insert(name);
            }
        }
    }

    fn compile(&mut self, source: &Source, document: Document) -> Result<(), PolicyError> {
        let name = document.name.clone();
        self.builder.add(document)?;
        // A bare `domain:` is a whole file in envoyproxy/ratelimit's dialect, so taking it would
        // lift all of a domain's limits without a word.
        let running = self.versions.running.get(&name);
        let had_limits = running.is_some_and(|version| version.dialect == Dialect::Weir);
        if had_limits && self.builder.is_bare(&name) {
            let cause = format!("domain `{name}` has lost its `limits`");
            return Err(PolicyError::about(&source.path, cause));
        }
        Ok(())
    }

    fn gave_a_domain(&self, path: &Path) -> bool {
        self.versions
            .running
            .values()
            .any(|version| version.came_from(path))
    }

    /// The running domains that stay as they are.
    fn kept(&self) -> ByDomain {
        let mut kept = self.versions.running.clone();
        kept.retain(|name, running| {
            if self.rejected.contains(name) {
                return true;
            }
            let is_complete = self.found.get(name).is_some_and(|found| {
                found.dialect == Dialect::Weir || !self.versions.settings.merge_domains
            });
            !is_complete && self.may_be_in_an_obscure_file(name, running)
        });
        kept
    }

    fn may_be_in_an_obscure_file(&self, name: &str, running: &Version) -> bool {
        self.obscure.iter().any(|(path, text)| match text {
            _ if running.came_from(path) => true,
            Some(text) => has_value(text, name),
            // Nothing is known of a new file that cannot be read.
            None => !self.gave_a_domain(path),
        })
    }

    /// Puts these versions in the place of what was found. Each of their files is parsed once.
    fn restore(&mut self, kept: &ByDomain) {
        let mut sources = BTreeMap::new();
        for (name, version) in kept {
            self.builder.remove(name);
            self.found.insert(name.clone(), version.clone());
            for source in &version.sources {
                // Two kept domains can come from different versions of one file.
                sources.insert((&source.path, Arc::as_ptr(source)), source);
            }
        }
        for source in sources.into_values() {
            let is_wanted = |document: &Document| {
                let sources = kept.get(&document.name).map(|version| &version.sources);
                sources.is_some_and(|sources| sources.iter().any(|kept| Arc::ptr_eq(kept, source)))
            };
            let restored = for_each_domain(source, |found| match found {
                Ok(document) if is_wanted(&document) => self.builder.add(document),
                _ => Ok(()),
            });
            if let Err(error) = restored {
                self.mistakes.push(error.to_string());
            }
        }
    }
}

/// Whether the text has something like `KEY: NAME`. It need not be valid YAML, and the key may be
/// misspelt.
fn has_value(text: &str, name: &str) -> bool {
    let continues_name = |letter: char| letter.is_alphanumeric() || "-_.".contains(letter);
    text.match_indices(name).any(|(start, _)| {
        let before = text[..start].trim_end_matches([' ', '\t', '"', '\'', '\\']);
        let after = &text[start + name.len()..];
        let follows_key = before.ends_with(':') || before.ends_with("domain");
        follows_key && !after.starts_with(continues_name)
    })
}

fn list(items: &[String], separator: &str) -> String {
    let (listed, rest) = items.split_at(items.len().min(MOST_LISTED));
    let mut text = listed.join(separator);
    if !rest.is_empty() {
        text += &format!("{separator}and {} more", rest.len());
    }
    text
}

#[cfg(test)]
mod tests;
