//! A whole policy: the domains of a file or a folder, by name.

use std::path::Path;

use super::documents::{Dialect, Document, for_each_domain};
use super::domain::{ByName, Domain};
use super::read::{Files, PolicyError, Problem, Source, unknown};

/// The rules of every domain.
#[derive(Debug, Default)]
pub struct Policy {
    domains: ByName<Domain>,
    /// The names of the domains in another dialect. Calls to them are not the engine's to decide.
    foreign: foldhash::HashSet<Vec<u8>>,
    /// The warnings that belong to none of `domains`.
    file_warnings: Vec<PolicyError>,
}

/// Where each domain was first defined.
type Places = foldhash::HashMap<String, String>;

/// How [`Policy::load`] finds its files.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Read files of any name, in subfolders too.
    pub every_file: bool,
}

impl Policy {
    /// Reads a file, or every `.yaml` and `.yml` file in a folder. Domains in envoyproxy/ratelimit's
    /// dialect are passed over. What `weir check` would warn of is logged.
    pub fn load(path: &Path, options: LoadOptions) -> Result<Self, PolicyError> {
        let files = Files {
            path: path.to_owned(),
            every_file: options.every_file,
        };
        Self::compile(&files.read()?, path)
    }

    /// Reads the text of one file.
    pub fn parse(text: &str) -> Result<Self, PolicyError> {
        let path = Path::new("policy");
        Self::compile(&[Source::new(path, text)], path)
    }

    fn compile(sources: &[Source], path: &Path) -> Result<Self, PolicyError> {
        let mut policy = Self::default();
        let mut places = Places::default();
        for source in sources {
            let warning = for_each_domain(source, |document| policy.add(document?, &mut places))?;
            policy.file_warnings.extend(warning);
        }
        policy.require_a_domain(path)?;
        policy.log_warnings();
        Ok(policy)
    }

    fn add(&mut self, document: Document, places: &mut Places) -> Result<(), PolicyError> {
        let name = document.name.as_bytes();
        let is_taken = match document.dialect {
            Dialect::Weir => self.domains.contains_key(name) || self.is_foreign(name),
            // Whether several documents may add to one such domain is for its own reader to say.
            Dialect::Foreign => self.domains.contains_key(name),
        };
        let first_place = places
            .entry(document.name.clone())
            .or_insert_with(|| document.place());
        if is_taken {
            return Err(document.error(Problem::defined_twice(&document.name, first_place)));
        }
        match document.dialect {
            Dialect::Weir => self.insert(document.compile()?),
            Dialect::Foreign => {
                // This may be what is left of a domain in weir's dialect.
                if document.has_only_a_name() {
                    let warning = document.error(Problem::no_limits(&document.name));
                    self.file_warnings.push(warning);
                }
                self.foreign.insert(document.name.into_bytes());
            }
        }
        Ok(())
    }

    fn insert(&mut self, mut domain: Domain) {
        domain.index = self.domains.len();
        self.domains
            .insert(domain.name.clone().into_bytes(), domain);
    }
}

#[doc(hidden)]
impl Policy {
    /// Puts together domains that were compiled one by one. No two may have the same name.
    pub fn new(
        domains: impl IntoIterator<Item = Domain>,
        foreign_names: impl IntoIterator<Item = String>,
        file_warnings: Vec<PolicyError>,
    ) -> Self {
        let mut policy = Self {
            foreign: foreign_names.into_iter().map(String::into_bytes).collect(),
            file_warnings,
            ..Self::default()
        };
        for domain in domains {
            policy.insert(domain);
        }
        policy
    }

    /// Whether there is no domain in any dialect.
    pub fn is_empty(&self) -> bool {
        self.domains.is_empty() && self.foreign.is_empty()
    }

    /// An empty policy is an error about `path`, from which it was read.
    pub fn require_a_domain(&self, path: &Path) -> Result<(), PolicyError> {
        if self.is_empty() {
            let cause = "no policy here; one starts with `domain: NAME`";
            return Err(PolicyError::about(path, cause));
        }
        Ok(())
    }

    /// The names of the domains, in any dialect, that `newer` does not have.
    pub fn domains_missing_from(&self, newer: &Self) -> Vec<String> {
        let mut missing = Vec::new();
        for name in self.domains.keys().chain(&self.foreign) {
            if newer.domain(name).is_none() && !newer.is_foreign(name) {
                missing.push(String::from_utf8_lossy(name).into_owned());
            }
        }
        missing
    }

    pub fn is_foreign(&self, name: &[u8]) -> bool {
        self.foreign.contains(name)
    }

    pub fn domain(&self, name: &[u8]) -> Option<&Domain> {
        self.domains.get(name)
    }

    pub fn domain_at(&self, index: usize) -> Option<&Domain> {
        self.domains.get_index(index).map(|(_, domain)| domain)
    }

    /// As [`Self::domain`], with an error that suggests another name.
    pub fn find_domain(&self, name: &str) -> Result<&Domain, String> {
        if let Some(domain) = self.domain(name.as_bytes()) {
            return Ok(domain);
        }
        if self.is_foreign(name.as_bytes()) {
            return Err(format!(
                "`{name}` is an envoyproxy/ratelimit domain, which has only descriptors"
            ));
        }
        let names = self.domains().map(|domain| &*domain.name);
        Err(unknown("domain", name, names))
    }

    /// What is allowed in the files, but is probably not what their authors meant.
    pub fn warnings(&self) -> impl Iterator<Item = &PolicyError> {
        let of_domains = self.domains().flat_map(|domain| &domain.warnings);
        self.file_warnings.iter().chain(of_domains)
    }

    pub fn log_warnings(&self) {
        for warning in self.warnings() {
            tracing::warn!(%warning, "the policy may have a mistake");
        }
    }

    /// The domains in weir's dialect.
    pub fn domains(&self) -> impl Iterator<Item = &Domain> {
        self.domains.values()
    }
}
