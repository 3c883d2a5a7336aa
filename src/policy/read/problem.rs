//! What is wrong with a policy, and where.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;
use yaml_serde::Value;

/// The first mistake in a policy.
#[derive(Debug, thiserror::Error)]
pub struct PolicyError {
    /// The file that has it, or the folder.
    pub file: PathBuf,
    /// Counted from 1.
    pub line: Option<usize>,
    /// What is wrong, and under which key.
    pub cause: String,
}

impl PolicyError {
    pub(crate) fn about(file: &Path, cause: impl Display) -> Self {
        Self {
            file: file.to_owned(),
            line: None,
            cause: cause.to_string(),
        }
    }
}

impl Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        write!(f, ": {}", self.cause)
    }
}

#[derive(Debug)]
pub enum Step {
    Key(String),
    Index(usize),
}

impl From<&str> for Step {
    fn from(key: &str) -> Self {
        Self::Key(key.to_owned())
    }
}

impl From<usize> for Step {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}

/// A fault in a document. Each caller that it passes adds a step to the front of its path.
#[derive(Debug)]
pub struct Problem {
    path: Vec<Step>,
    cause: String,
}

impl Problem {
    pub fn new(cause: impl Display) -> Self {
        Self {
            path: Vec::new(),
            cause: cause.to_string(),
        }
    }

    pub fn defined_twice(domain: &str) -> Self {
        Self::new(format!("domain `{domain}` is defined twice")).at("domain")
    }

    pub fn at(mut self, step: impl Into<Step>) -> Self {
        self.path.insert(0, step.into());
        self
    }

    pub fn path(&self) -> &[Step] {
        &self.path
    }
}

impl From<String> for Problem {
    fn from(cause: String) -> Self {
        Self::new(cause)
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, step) in self.path.iter().enumerate() {
            match step {
                Step::Key(key) => write!(f, "{}{key}", if depth == 0 { "" } else { "." })?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        write!(
            f,
            "{}{}",
            if self.path.is_empty() { "" } else { ": " },
            self.cause
        )
    }
}

pub trait At<T> {
    fn at(self, step: impl Into<Step>) -> Result<T, Problem>;
}

impl<T, E: Into<Problem>> At<T> for Result<T, E> {
    fn at(self, step: impl Into<Step>) -> Result<T, Problem> {
        self.map_err(|problem| problem.into().at(step))
    }
}

/// Reads a document into its shape.
pub fn shaped<T: DeserializeOwned>(document: Value) -> Result<T, Problem> {
    serde_path_to_error::deserialize(document).map_err(|error| {
        let steps = error.path().iter().filter_map(|segment| match segment {
            Segment::Seq { index } => Some(Step::Index(*index)),
            Segment::Map { key } => Some(Step::Key(key.clone())),
            Segment::Enum { .. } | Segment::Unknown => None,
        });
        Problem {
            path: steps.collect(),
            cause: reworded(error.inner().to_string()),
        }
    })
}

/// serde writes "unknown field `a`, expected one of `b`, `c`".
fn reworded(message: String) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    match (message.split(" `").next(), quoted.next()) {
        (Some("unknown field"), Some(key)) => unknown("key", key, quoted),
        (Some("unknown variant"), Some(value)) => unknown("value", value, quoted),
        _ => message,
    }
}

/// Says that a name is unknown, and suggests the nearest known one or else lists a few.
pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MOST_LISTED: usize = 40;
    let known: Vec<&str> = known.into_iter().collect();
    let typed: String = name
        .chars()
        .take(100)
        .flat_map(char::to_lowercase)
        .collect();
    let likeness = |other: &str| strsim::jaro_winkler(&typed, &other.to_lowercase());
    let nearest = known
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let advice = match nearest {
        Some(nearest) if likeness(nearest) >= 0.8 => format!("; did you mean `{nearest}`?"),
        Some(_) if known.len() <= MOST_LISTED => format!("; expected `{}`", known.join("`, `")),
        _ => String::new(),
    };
    format!("unknown {what} `{name}`{advice}")
}
