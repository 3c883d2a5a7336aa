//! From files to YAML documents, and from a problem in one back to its file and line.

mod files;
mod locate;
mod problem;
mod scalar;
mod spelling;

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeSeed;
use yaml_serde::Value;

pub use files::Files;
pub use problem::{At, PolicyError, Problem, shaped, unknown};
pub use scalar::{Flag, OneOrMany, Scalar, ScalarOrMap};

/// Room for several hundred thousand tenants or rules.
const MAX_FILE_BYTES: u64 = 64 << 20;

const MAX_DEPTH: usize = 256;

/// Gives a problem in one document its file and line.
pub type Locate<'a> = &'a dyn Fn(Problem) -> PolicyError;

#[derive(PartialEq, Eq)]
pub struct Source {
    pub path: PathBuf,
    pub text: String,
}

impl Source {
    pub fn new(path: &Path, text: &str) -> Self {
        Self {
            path: path.to_owned(),
            text: text.trim_start_matches('\u{feff}').to_owned(),
        }
    }

    pub fn error(&self, cause: &str) -> PolicyError {
        PolicyError::about(&self.path, cause)
    }

    /// The YAML reader's time grows with the square of the depth of brackets.
    fn refuse_deep_nesting(&self) -> Result<(), PolicyError> {
        let mut depth = 0_usize;
        for (number, line) in self.text.lines().enumerate() {
            // Patterns escape brackets, and need not close those.
            for byte in line
                .split('\\')
                .enumerate()
                .flat_map(|(part, text)| text.bytes().skip(part.min(1)))
            {
                depth = (depth + usize::from(matches!(byte, b'[' | b'{')))
                    .saturating_sub(usize::from(matches!(byte, b']' | b'}')));
                if depth > MAX_DEPTH {
                    return Err(PolicyError {
                        line: Some(number + 1),
                        ..PolicyError::about(
                            &self.path,
                            format!("more than {MAX_DEPTH} brackets are open"),
                        )
                    });
                }
            }
        }
        Ok(())
    }

    pub(crate) fn read(path: &Path) -> Result<Self, PolicyError> {
        let mut text = String::new();
        let read = fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
        if read.map_err(|error| PolicyError::about(path, error))? as u64 > MAX_FILE_BYTES {
            return Err(PolicyError::about(
                path,
                format!("larger than {} MiB", MAX_FILE_BYTES >> 20),
            ));
        }
        Ok(Self::new(path, &text))
    }

    pub fn for_each_document(
        &self,
        mut take: impl FnMut(Value) -> Result<(), Problem>,
    ) -> Result<(), PolicyError> {
        let mut taken = Ok(());
        let read = self.for_each_located(|value, locate| {
            if taken.is_ok() {
                taken = take(value).map_err(locate);
            }
        });
        taken.and(read)
    }

    /// Hands over each document that is not empty, until the end or the first mistake in the YAML.
    pub(super) fn for_each_located(
        &self,
        mut take: impl FnMut(Value, Locate),
    ) -> Result<(), PolicyError> {
        self.refuse_deep_nesting()?;
        let documents = || yaml_serde::Deserializer::from_str(&self.text);
        for (number, (document, again)) in documents().zip(documents()).enumerate() {
            let merged = Value::deserialize(document).and_then(|mut value| {
                spelling::Respell(&mut value).deserialize(again)?;
                value.apply_merge().map(|()| value)
            });
            let value = merged.map_err(|error| PolicyError {
                line: error.location().map(|location| location.line()),
                ..PolicyError::about(&self.path, error)
            })?;
            if !value.is_null() {
                take(value, &|problem| PolicyError {
                    line: locate::line(&self.text, number, problem.path()),
                    ..PolicyError::about(&self.path, problem)
                });
            }
        }
        Ok(())
    }
}
