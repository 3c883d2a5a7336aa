//! Parses, checks and compiles policy files.

mod allowance;
mod attribute;
mod compile;
mod condition;
mod domain;
mod limit;
mod overrides;
mod path;
mod quantity;
mod read;
mod route;
mod tenant;

use std::path::Path;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

pub use allowance::{Adjustment, Allowance, Cycle, Kind, WindowStyle};
pub use attribute::{AttributeId, AttributeType, Schema, parse_address};
pub use condition::Conditions;
pub use domain::{Domain, HeaderStyle, Headers, IetfDraft, OnFailure, Priority};
pub use limit::{Earn, Limit, Unit};
pub use overrides::{Expiring, Override, Overrides, Subject, Subscription};
pub use quantity::{Share, Span, parse_count};
pub use read::{PolicyError, Source, files};
pub use route::{Route, RouteMatch};
pub use tenant::{ApiKey, KeyDigest, Plan, Tenant, Zone};

/// The rules of every domain.
#[derive(Debug, Default)]
pub struct Policy {
    domains: IndexMap<Vec<u8>, Domain, RandomState>,
}

impl Policy {
    /// Reads a file, or every `.yaml` and `.yml` file in a folder.
    pub fn load(path: &Path) -> Result<Self, PolicyError> {
        Self::compile(path, &Source::read_all(path)?)
    }

    pub fn parse(text: &str) -> Result<Self, PolicyError> {
        let path = Path::new("policy");
        Self::compile(path, &[Source::new(path, text)])
    }

    /// `path` is where the sources came from.
    pub fn compile(path: &Path, sources: &[Source]) -> Result<Self, PolicyError> {
        let mut policy = Self::default();
        for source in sources {
            source.for_each_document(|document| {
                let domain = compile::domain(read::shaped(document)?, policy.domains.len())?;
                let name = domain.name.clone();
                match policy.domains.insert(name.clone().into_bytes(), domain) {
                    Some(_) => Err(read::Problem::new(format!("domain `{name}` is defined twice"))
                        .at("domain")),
                    None => Ok(()),
                }
            })?;
        }
        if policy.domains.is_empty() {
            return Err(PolicyError::about(path, "no policy here; one starts with `domain: NAME`"));
        }
        Ok(policy)
    }

    pub fn domain(&self, name: &[u8]) -> Option<&Domain> {
        self.domains.get(name)
    }

    /// As [`Self::domain`], with an error that suggests another name.
    pub fn find_domain(&self, name: &str) -> Result<&Domain, String> {
        self.domain(name.as_bytes()).ok_or_else(|| {
            read::unknown("domain", name, self.domains().map(|domain| &*domain.name))
        })
    }

    pub fn domains(&self) -> impl Iterator<Item = &Domain> {
        self.domains.values()
    }
}
