//! A mistake in a document, with the keys and list indexes that lead to it.

use std::fmt::{self, Display};

/// One step from a map or a list to something in it.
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

/// Whoever finds the mistake knows only its cause. As it is returned, each caller adds the step
/// that it took, so `.at("rate").at(2).at("limits")` gives the path `limits[2].rate`.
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

    pub fn defined_twice(domain: &str, first_place: &str) -> Self {
        let cause = format!("domain `{domain}` is defined twice, here and in {first_place}");
        Self::new(cause).at("domain")
    }

    /// This is only a warning, since a domain may be meant to have none.
    pub fn no_limits(domain: &str) -> Self {
        let cause = format!("`{domain}` has no limits here; was the file cut short?");
        Self::new(cause).at("domain")
    }

    /// Adds a step to the front of the path.
    pub fn at(mut self, step: impl Into<Step>) -> Self {
        self.path.insert(0, step.into());
        self
    }

    pub(super) fn path(&self) -> &[Step] {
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
                Step::Key(key) if depth == 0 => write!(f, "{key}")?,
                Step::Key(key) => write!(f, ".{key}")?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        if !self.path.is_empty() {
            f.write_str(": ")?;
        }
        f.write_str(&self.cause)
    }
}

/// Does [`Problem::at`] to the error of a result.
pub trait At<T> {
    fn at(self, step: impl Into<Step>) -> Result<T, Problem>;
}

impl<T, E: Into<Problem>> At<T> for Result<T, E> {
    fn at(self, step: impl Into<Step>) -> Result<T, Problem> {
        self.map_err(|problem| problem.into().at(step))
    }
}
