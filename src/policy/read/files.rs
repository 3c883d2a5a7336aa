//! Which files make up a policy.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::error::PolicyError;
use super::source::Source;

/// A link can lead a folder back into itself, so the search has to stop somewhere.
const MAX_FOLDER_DEPTH: usize = 8;

#[derive(Clone, Debug)]
pub struct Files {
    /// A file or a folder.
    pub path: PathBuf,
    /// Take files of any name, in subfolders too, instead of the folder's `.yaml` and `.yml` files.
    pub every_file: bool,
}

impl Files {
    pub fn at(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            every_file: false,
        }
    }

    pub fn list(&self) -> Result<Vec<PathBuf>, PolicyError> {
        let mut files = Vec::new();
        self.gather(&self.path, 0, &mut files)
            .map_err(|error| PolicyError::about(&self.path, error))?;
        files.sort();
        Ok(files)
    }

    pub fn read(&self) -> Result<Vec<Source>, PolicyError> {
        self.list()?.iter().map(|file| Source::read(file)).collect()
    }

    /// Hidden entries are skipped: Kubernetes keeps a second copy of each file in one.
    fn gather(&self, path: &Path, depth: usize, files: &mut Vec<PathBuf>) -> io::Result<()> {
        if !path.is_dir() {
            files.push(path.to_owned());
            return Ok(());
        }
        for entry in fs::read_dir(path)? {
            let entry = entry?.path();
            let name = entry
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .to_lowercase();
            let is_wanted = self.every_file || name.ends_with(".yaml") || name.ends_with(".yml");
            if is_wanted && !name.starts_with('.') && depth < MAX_FOLDER_DEPTH {
                self.gather(&entry, depth + 1, files)?;
            }
        }
        Ok(())
    }
}
