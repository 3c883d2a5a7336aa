//! The text of one policy file, and the documents in it.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::budget::{Budget, MAX_BYTES};
use super::deserialize::deserialize;
use super::error::PolicyError;
use super::node::Node;
use super::parse::Documents;
use super::problem::Problem;

#[derive(PartialEq, Eq)]
pub struct Source {
    pub path: PathBuf,
    pub text: String,
}

impl Source {
    pub fn new(path: &Path, text: &str) -> Self {
        // Files that were joined into one have a byte order mark where each of them began.
        let text = text.trim_start_matches('\u{feff}');
        Self {
            path: path.to_owned(),
            text: text.replace("\n\u{feff}", "\n"),
        }
    }

    /// Reads UTF-8, or UTF-16 with a byte order mark, as PowerShell writes it.
    pub(crate) fn read(path: &Path) -> Result<Self, PolicyError> {
        let bytes = read_bounded(path).map_err(|error| PolicyError::about(path, error))?;
        let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            let cause = format!("this is not {}; save the file as UTF-8", encoding.name());
            let index = text
                .lines()
                .position(|line| line.contains(char::REPLACEMENT_CHARACTER));
            return Err(PolicyError {
                line: index.map(|index| index + 1),
                ..PolicyError::about(path, cause)
            });
        }
        Ok(Self::new(path, &text))
    }

    /// Reads each document as a `T`.
    pub fn deserialize_all<T: DeserializeOwned>(&self) -> Result<Vec<T>, PolicyError> {
        let mut budget = Budget::default();
        let mut documents = self.documents();
        let mut values = Vec::new();
        while let Some(root) = documents.next(&mut budget)? {
            let value = deserialize(&root).map_err(|problem| self.locate(&root, &problem))?;
            values.push(value);
        }
        Ok(values)
    }

    pub(in crate::policy) fn documents(&self) -> Documents<'_> {
        Documents::of(&self.path, &self.text)
    }

    /// Gives a problem in one of this file's documents its file, line and column.
    pub(in crate::policy) fn locate(&self, document: &Node, problem: &Problem) -> PolicyError {
        PolicyError::at(&self.path, document.position_of(problem.path()), problem)
    }
}

/// A pipe or a device has no length to ask for, so this reads up to one byte past the bound.
fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let file = File::open(path)?;
    file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        let cause = format!("larger than {} MiB", MAX_BYTES >> 20);
        return Err(io::Error::other(cause));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<String, PolicyError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Source::read(file.path()).map(|source| source.text)
    }

    #[test]
    fn a_byte_order_mark_names_the_encoding() {
        let marked = "\u{feff}domain: größe\n";
        let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [marked.as_bytes(), &little, &big] {
            assert_eq!(read(bytes).unwrap(), "domain: größe\n");
        }
    }

    #[test]
    fn other_encodings_are_refused_with_the_line() {
        let error = read(b"domain: api\n# gr\xf6\xdfe\n").unwrap_err();
        assert_eq!(error.line, Some(2));
        assert_eq!(error.cause, "this is not UTF-8; save the file as UTF-8");
    }

    #[test]
    fn a_file_past_the_bound_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MAX_BYTES as u64 + 1).unwrap();
        let error = Source::read(file.path()).err().unwrap();
        assert_eq!(error.cause, "larger than 64 MiB");
    }
}
