//! From files to YAML documents, and from a problem in one back to its file and line.

mod locate;
mod problem;
mod scalar;

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use yaml_serde::Value;

pub use problem::{At, PolicyError, Problem, shaped, unknown};
pub use scalar::{OneOrMany, Scalar, ScalarOrMap};

/// Room for several hundred thousand tenants or rules.
const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(PartialEq, Eq)]
pub struct Source {
    path: PathBuf,
    text: String,
}

/// Hidden entries of a folder are skipped: Kubernetes keeps a second copy of each file in one.
pub fn sources(path: &Path) -> Result<Vec<Source>, PolicyError> {
    if !path.is_dir() {
        return Ok(vec![Source::read(path)?]);
    }
    let listing =
        fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = listing.map_err(|error| PolicyError::about(path, error))?;
    files.retain(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        !name.starts_with('.') && (name.ends_with(".yaml") || name.ends_with(".yml"))
    });
    files.sort();
    files.iter().map(|file| Source::read(file)).collect()
}

impl Source {
    pub fn new(path: &Path, text: &str) -> Self {
        Self { path: path.to_owned(), text: text.trim_start_matches('\u{feff}').to_owned() }
    }

    fn read(path: &Path) -> Result<Self, PolicyError> {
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
        for (number, document) in yaml_serde::Deserializer::from_str(&self.text).enumerate() {
            let merged = Value::deserialize(document)
                .and_then(|mut value| value.apply_merge().map(|()| value));
            let value = merged.map_err(|error| PolicyError {
                line: error.location().map(|location| location.line()),
                ..PolicyError::about(&self.path, error)
            })?;
            if !value.is_null() {
                take(value).map_err(|problem| PolicyError {
                    line: locate::line(&self.text, number, problem.path()),
                    ..PolicyError::about(&self.path, problem)
                })?;
            }
        }
        Ok(())
    }
}
