//! The state file: a header and then one line of JSON for each change, the latest last. When most
//! of its lines are outdated, a whole new file takes its place.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::table::Entry;
use crate::secret::{Secret, SecretOffer};
use crate::store::consumers::Consumer;
use crate::store::format::FORMAT_VERSION;
use crate::store::key::Key;

/// A file is replaced once it has doubled, and grown by this many lines more.
const SPARE_LINES: usize = 10_000;

/// The file holds the secret, so only its owner may read it.
const OWNER_ONLY: u32 = 0o600;

#[derive(Serialize, Deserialize)]
struct Header {
    weir_state: u32,
    secret: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Line {
    Counter(Key, Entry),
    Setting(String, Option<String>),
    /// With its domain.
    Consumer(String, Consumer),
}

pub struct StateFile {
    path: PathBuf,
    header: Header,
    pub secret: Secret,
    /// None until the file has been written anew, and after a failed write, which may have left
    /// half a line.
    file: Option<File>,
    lines_left: usize,
    /// Keeps other processes out for as long as it is open.
    _lock: File,
}

/// The lines that a file held when it was opened.
pub struct Lines {
    reader: BufReader<File>,
    number: usize,
}

impl Iterator for Lines {
    type Item = io::Result<Line>;

    fn next(&mut self) -> Option<Self::Item> {
        self.number += 1;
        let mut line = Vec::new();
        if let Err(error) = self.reader.read_until(b'\n', &mut line) {
            return Some(Err(error));
        }
        // A crash can leave half of the last line, which was never acknowledged.
        if !line.ends_with(b"\n") {
            return None;
        }
        let damaged = |_| io::Error::other(format!("line {} is damaged", self.number));
        Some(serde_json::from_slice(&line).map_err(damaged))
    }
}

impl StateFile {
    /// Opens or makes the file. A new file gets the offered secret.
    pub fn open(path: &Path, offer: SecretOffer) -> io::Result<(Self, Lines)> {
        let lock = create(&with_suffix(path, ".lock"))?;
        lock.try_lock()
            .map_err(|_| io::Error::other("another weir is using it"))?;
        let mut options = File::options();
        options.read(true).append(true).create(true);
        let mut reader = BufReader::new(options.mode(OWNER_ONLY).open(path)?);

        let header = read_header(&mut reader)?.unwrap_or_else(|| Header {
            weir_state: FORMAT_VERSION,
            secret: offer.to_stored(),
        });
        if header.weir_state != FORMAT_VERSION {
            let cause = format!("format {} needs a newer weir", header.weir_state);
            return Err(io::Error::other(cause));
        }
        let secret = offer
            .agree(&header.secret)
            .ok_or_else(|| io::Error::other("it was written under another --secret-file"))?;
        let state_file = Self {
            path: path.to_owned(),
            header,
            secret,
            file: None,
            lines_left: 0,
            _lock: lock,
        };
        Ok((state_file, Lines { reader, number: 1 }))
    }

    pub fn needs_replacing(&self) -> bool {
        self.file.is_none() || self.lines_left == 0
    }

    /// Writes a whole new file beside the old one, and then swaps it in.
    pub fn replace(&mut self, lines: Vec<Line>) -> io::Result<()> {
        self.file = None;
        let draft = with_suffix(&self.path, ".new");
        let file = create(&draft)?;
        write_lines(&file, [&self.header])?;
        write_lines(&file, &lines)?;
        fs::rename(draft, &self.path)?;
        self.file = Some(file);
        self.lines_left = lines.len() + SPARE_LINES;
        Ok(())
    }

    pub fn append(&mut self, lines: Vec<Line>) -> io::Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        let file = self.file.take().ok_or(io::ErrorKind::NotFound)?;
        write_lines(&file, &lines)?;
        self.file = Some(file);
        self.lines_left = self.lines_left.saturating_sub(lines.len());
        Ok(())
    }
}

/// None if the file is empty.
fn read_header(reader: &mut impl BufRead) -> io::Result<Option<Header>> {
    let mut line = Vec::new();
    if reader.read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    let foreign = |_| io::Error::other("this is not a state file of weir's");
    serde_json::from_slice(&line).map(Some).map_err(foreign)
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn create(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).create(true).truncate(true);
    options.mode(OWNER_ONLY).open(path)
}

fn write_lines(file: &File, lines: impl IntoIterator<Item = impl Serialize>) -> io::Result<()> {
    let mut out = BufWriter::new(file);
    for line in lines {
        serde_json::to_writer(&mut out, &line)?;
        out.write_all(b"\n")?;
    }
    out.flush()?;
    file.sync_data()
}
