//! A file of tests, as it is written.

use std::path::Path;

use indexmap::IndexMap;
use serde::Deserialize;

use crate::cli::result::CommandResult;
use crate::policy::{Count, Scalar, ScalarOrMap, Source, Span};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with `policy` and `tests`")]
pub struct Suite {
    pub policy: Scalar,
    pub domain: Option<Scalar>,
    pub tests: Vec<Test>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a test's `name` and `steps`")]
pub struct Test {
    pub name: Scalar,
    pub at: Option<jiff::Timestamp>,
    pub steps: Vec<Step>,
}

pub type Attributes = IndexMap<Scalar, Scalar>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a step with `call` or `wait`")]
pub struct Step {
    pub wait: Option<Span>,
    pub call: Option<Attributes>,
    pub times: Option<Count>,
    pub every: Option<Span>,
    pub finish: Option<Attributes>,
    pub expect: Option<ScalarOrMap<Expected>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Expected {
    pub result: Option<Scalar>,
    pub reason: Option<Scalar>,
    pub limit: Option<Scalar>,
    pub retry_after: Option<Scalar>,
    pub delay_ms: Option<Scalar>,
    pub would_refuse: Option<Scalar>,
    pub remaining: IndexMap<Scalar, Count>,
}

impl Suite {
    /// A file has a suite in each of its YAML documents.
    pub fn read_all(file: &Path) -> CommandResult<Vec<Self>> {
        Ok(Source::read(file)?.deserialize_all()?)
    }
}

impl Step {
    /// Whether it has a key that means nothing without `call`.
    pub fn needs_call(&self) -> bool {
        self.expect.is_some()
            || self.times.is_some()
            || self.finish.is_some()
            || self.every.is_some()
    }

    /// `expect: refused` is short for `expect: { result: refused }`.
    pub fn expected(&self) -> Expected {
        match &self.expect {
            None => Expected::default(),
            Some(ScalarOrMap::Scalar(result)) => Expected {
                result: Some(Scalar(result.clone())),
                ..Expected::default()
            },
            Some(ScalarOrMap::Map(expected)) => expected.clone(),
        }
    }
}

impl Expected {
    /// A step that leaves the result out expects a refusal if it describes one, and otherwise a pass.
    pub fn result(&self) -> &str {
        let describes_refusal =
            self.limit.is_some() || self.reason.is_some() || self.retry_after.is_some();
        match &self.result {
            Some(result) => result,
            None if describes_refusal => "refused",
            None => "allowed",
        }
    }
}
