//! Parses, checks and compiles policy files, in weir's dialect and in envoyproxy/ratelimit's.

mod allowance;
mod attribute;
mod compile;
mod condition;
mod documents;
mod domain;
mod limit;
mod overrides;
mod path;
mod prefixes;
mod quantity;
mod read;
mod route;
mod shortlist;
mod tenant;
#[path = "../compat/domain.rs"]
mod tree;

use std::path::Path;

pub use allowance::{Adjustment, Allowance, Cycle, Kind, WindowStyle};
pub use attribute::{AttributeId, AttributeType, Schema, parse_address};
pub use condition::Conditions;
pub use domain::{Domain, HeaderStyle, IetfDraft, OnFailure, Priority};
pub use limit::{Limit, LimitMode, Unit};
pub use overrides::{Expiring, Override, Overrides, Subject, Subscription};
pub use quantity::{Count, Share, Span};
pub use read::{Files, PolicyError, Source};
#[cfg(feature = "server")]
pub(crate) use read::{Scalar, ScalarOrMap, shaped};
pub use route::Route;
pub use tenant::{ApiKey, KeyDigest, Plan, Tenant, Zone};
pub use tree::{Rule, TimeUnit, Tree, TreePace, TreeSettings};

use domain::ByName;

/// The rules of every domain.
#[derive(Debug, Default)]
pub struct Policy {
    domains: ByName<Domain>,
    trees: ByName<Tree>,
    #[doc(hidden)]
    pub tree_settings: TreeSettings,
    /// It stands in until a management server has sent the first rules.
    #[doc(hidden)]
    pub is_awaited: bool,
}

impl Policy {
    /// Reads a file, or every `.yaml` and `.yml` file in a folder. `settings` are only for
    /// envoyproxy/ratelimit's files: pass `Default::default()`.
    pub fn load(path: &Path, settings: TreeSettings) -> Result<Self, PolicyError> {
        Self::of_files(&Files::at(path), settings)
    }

    /// Reads the text of one file.
    pub fn parse(text: &str) -> Result<Self, PolicyError> {
        let path = Path::new("policy");
        Self::compile(&[Source::new(path, text)], TreeSettings::default())?.unless_empty(path)
    }
}

#[doc(hidden)]
impl Policy {
    pub fn of_files(files: &Files, settings: TreeSettings) -> Result<Self, PolicyError> {
        Self::compile(&files.read()?, settings)?.unless_empty(&files.path)
    }

    pub fn empty(tree_settings: TreeSettings) -> Self {
        Self {
            tree_settings,
            ..Self::default()
        }
    }

    pub fn compile(sources: &[Source], settings: TreeSettings) -> Result<Self, PolicyError> {
        let mut policy = Self::empty(settings);
        sources
            .iter()
            .try_for_each(|source| source.for_each_document(|document| policy.add(document)))?;
        Ok(policy)
    }

    pub fn is_empty(&self) -> bool {
        self.domains.is_empty() && self.trees.is_empty()
    }

    pub fn unless_empty(self, path: &Path) -> Result<Self, PolicyError> {
        if self.is_empty() {
            Err(PolicyError::about(
                path,
                "no policy here; one starts with `domain: NAME`",
            ))
        } else {
            Ok(self)
        }
    }

    pub fn domain(&self, name: &[u8]) -> Option<&Domain> {
        self.domains.get(name)
    }

    pub fn domain_at(&self, index: usize) -> Option<&Domain> {
        self.domains.get_index(index).map(|(_, domain)| domain)
    }

    /// As [`Self::domain`], with an error that suggests another name.
    pub fn find_domain(&self, name: &str) -> Result<&Domain, String> {
        self.domain(name.as_bytes())
            .ok_or_else(|| match self.tree(name.as_bytes()) {
                Some(_) => {
                    format!(
                        "`{name}` is an envoyproxy/ratelimit domain, which has only descriptors"
                    )
                }
                None => read::unknown("domain", name, self.domains().map(|domain| &*domain.name)),
            })
    }

    /// Those in weir's dialect.
    pub fn domains(&self) -> impl Iterator<Item = &Domain> {
        self.domains.values()
    }

    pub fn tree(&self, name: &[u8]) -> Option<&Tree> {
        self.trees.get(name)
    }

    pub fn tree_at(&self, index: usize) -> Option<&Tree> {
        self.trees.get_index(index).map(|(_, tree)| tree)
    }

    pub fn trees(&self) -> impl Iterator<Item = &Tree> {
        self.trees.values()
    }

    /// Whether a call is answered as envoyproxy/ratelimit would. Where that is all there is, so are
    /// calls to unknown domains.
    pub fn is_for_trees(&self, domain: &[u8]) -> bool {
        self.domains.is_empty() || self.trees.contains_key(domain)
    }
}
