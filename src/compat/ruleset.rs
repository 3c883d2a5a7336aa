//! All the domains that a replica serves, in weir's dialect and in envoyproxy/ratelimit's.

use std::path::Path;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::compile::{self, RawDomain};
use super::domain::DescriptorDomain;
use super::settings::DescriptorSettings;
use crate::policy::{
    Dialect, Document, Domain, Files, Policy, PolicyError, Problem, Source, for_each_domain,
};

#[derive(Clone, Debug)]
pub struct Ruleset {
    pub(crate) policy: Arc<Policy>,
    pub(crate) descriptors: Arc<DescriptorRules>,
}

/// The domains in envoyproxy/ratelimit's dialect, and the settings that apply to them all.
#[derive(Debug, Default)]
pub struct DescriptorRules {
    domains: IndexMap<Vec<u8>, DescriptorDomain, RandomState>,
    pub settings: DescriptorSettings,
    /// A management server has yet to send the first rules.
    pub is_awaited: bool,
}

impl DescriptorRules {
    pub fn domain(&self, name: &[u8]) -> Option<&DescriptorDomain> {
        self.domains.get(name)
    }

    pub fn domain_at(&self, index: usize) -> Option<&DescriptorDomain> {
        self.domains.get_index(index).map(|(_, domain)| domain)
    }

    pub fn domains(&self) -> impl Iterator<Item = &DescriptorDomain> {
        self.domains.values()
    }

    /// One line for each rule, as `/rlconfig` has it.
    pub fn describe(&self) -> String {
        self.domains()
            .flat_map(DescriptorDomain::describe)
            .collect()
    }
}

impl Ruleset {
    /// Reads the files, and fails at the first mistake or if they have no domain.
    pub(crate) fn load(files: &Files, settings: DescriptorSettings) -> Result<Self, PolicyError> {
        Self::compile(&files.read()?, settings)?.unless_empty(&files.path)
    }

    /// Reads the text of one file.
    pub fn parse(text: &str, settings: DescriptorSettings) -> Result<Self, PolicyError> {
        let path = Path::new("policy");
        Self::compile(&[Source::new(path, text)], settings)?.unless_empty(path)
    }

    fn compile(sources: &[Source], settings: DescriptorSettings) -> Result<Self, PolicyError> {
        let mut builder = RulesetBuilder::new(settings);
        for source in sources {
            if let Some(warning) = for_each_domain(source, |document| builder.add(document?))? {
                builder.warn_of_file(warning);
            }
        }
        Ok(builder.finish())
    }

    /// What a replica serves until a management server has sent the first rules.
    pub(crate) fn awaited(settings: DescriptorSettings) -> Self {
        let descriptors = DescriptorRules {
            settings,
            is_awaited: true,
            ..DescriptorRules::default()
        };
        Self {
            policy: Arc::default(),
            descriptors: Arc::new(descriptors),
        }
    }

    pub(crate) fn unless_empty(self, path: &Path) -> Result<Self, PolicyError> {
        self.policy.require_a_domain(path)?;
        Ok(self)
    }

    /// The rules of the descriptor domains, as `/rlconfig` has them.
    pub fn describe_descriptors(&self) -> String {
        self.descriptors.describe()
    }
}

impl From<Policy> for Ruleset {
    fn from(policy: Policy) -> Self {
        Self {
            policy: Arc::new(policy),
            descriptors: Arc::default(),
        }
    }
}

/// Collects the domains of a [`Ruleset`], one document at a time.
pub struct RulesetBuilder {
    settings: DescriptorSettings,
    weir_domains: IndexMap<String, Domain>,
    descriptor_domains: IndexMap<String, DescriptorDomain>,
    /// Where each domain was first defined.
    places: IndexMap<String, String>,
    file_warnings: Vec<PolicyError>,
    /// Each with the name of its domain.
    descriptor_warnings: Vec<(String, PolicyError)>,
}

impl RulesetBuilder {
    pub fn new(settings: DescriptorSettings) -> Self {
        Self {
            settings,
            weir_domains: IndexMap::new(),
            descriptor_domains: IndexMap::new(),
            places: IndexMap::new(),
            file_warnings: Vec::new(),
            descriptor_warnings: Vec::new(),
        }
    }

    pub fn add(&mut self, document: Document) -> Result<(), PolicyError> {
        let name = document.name.clone();
        let place = document.place();
        match document.dialect {
            Dialect::Weir => {
                self.claim(&name, place)
                    .map_err(|problem| document.error(problem))?;
                self.weir_domains.insert(name, document.compile()?);
            }
            Dialect::Foreign => {
                let rules_before = self.rule_count(&name);
                document.read(|raw| self.add_descriptors(name.clone(), place, raw))?;
                if self.rule_count(&name) == rules_before {
                    let warning = document.error(Problem::no_limits(&name));
                    self.descriptor_warnings.push((name, warning));
                }
            }
        }
        Ok(())
    }

    pub fn warn_of_file(&mut self, warning: PolicyError) {
        self.file_warnings.push(warning);
    }

    /// `place` says where they are written, for messages.
    pub(super) fn add_descriptors(
        &mut self,
        name: String,
        place: String,
        raw: RawDomain,
    ) -> Result<(), Problem> {
        let merges = self.settings.merge_domains && self.descriptor_domains.contains_key(&name);
        if !merges {
            self.claim(&name, place)?;
        }
        compile::add(self.descriptor_domains.entry(name).or_default(), raw)
    }

    /// Takes out all that was added for a domain. A document with a mistake may have left a part.
    pub fn remove(&mut self, name: &str) {
        self.weir_domains.shift_remove(name);
        self.descriptor_domains.shift_remove(name);
        self.places.shift_remove(name);
        self.descriptor_warnings
            .retain(|(domain, _)| domain != name);
    }

    /// Whether it is a descriptor domain without any rule.
    pub fn is_bare(&self, name: &str) -> bool {
        let domain = self.descriptor_domains.get(name);
        domain.is_some_and(|domain| domain.rules.is_empty())
    }

    fn rule_count(&self, name: &str) -> usize {
        let domain = self.descriptor_domains.get(name);
        domain.map_or(0, |domain| domain.rules.len())
    }

    /// Fails if the name is taken.
    fn claim(&mut self, name: &str, place: String) -> Result<(), Problem> {
        if let Some(first_place) = self.places.get(name) {
            return Err(Problem::defined_twice(name, first_place));
        }
        self.places.insert(name.to_owned(), place);
        Ok(())
    }

    pub fn finish(self) -> Ruleset {
        let foreign_names = self.descriptor_domains.keys().cloned();
        let mut warnings = self.file_warnings;
        warnings.extend(
            self.descriptor_warnings
                .into_iter()
                .map(|(_, warning)| warning),
        );
        let policy = Policy::new(self.weir_domains.into_values(), foreign_names, warnings);
        let mut descriptors = DescriptorRules {
            settings: self.settings,
            ..DescriptorRules::default()
        };
        for (name, mut domain) in self.descriptor_domains {
            domain.index = descriptors.domains.len();
            descriptors.domains.insert(name.into_bytes(), domain);
        }
        Ruleset {
            policy: Arc::new(policy),
            descriptors: Arc::new(descriptors),
        }
    }
}
