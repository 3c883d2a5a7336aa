//! A mistake in a policy as users see it, with its file, line and column.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use super::node::Position;

/// A mistake in a policy.
#[derive(Clone, Debug, thiserror::Error)]
pub struct PolicyError {
    /// The file that has it, or the folder.
    pub file: PathBuf,
    /// Counted from 1.
    pub line: Option<usize>,
    /// Counted from 1, in characters.
    pub column: Option<usize>,
    /// What is wrong, and under which key.
    pub cause: String,
}

impl PolicyError {
    /// A mistake that concerns a whole file or folder.
    pub(crate) fn about(file: &Path, cause: impl Display) -> Self {
        Self {
            file: file.to_owned(),
            line: None,
            column: None,
            cause: cause.to_string(),
        }
    }

    pub(super) fn at(file: &Path, position: Position, cause: impl Display) -> Self {
        Self {
            line: Some(position.line as usize),
            column: Some(position.column as usize),
            ..Self::about(file, cause)
        }
    }
}

impl Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        if let Some(column) = self.column {
            write!(f, ":{column}")?;
        }
        write!(f, ": {}", self.cause)
    }
}
