//! The state file: a header and then one line of JSON for each change, the latest last. When it
//! has grown stale, a whole new file takes its place.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::counters::Entry;
use crate::secret::Secret;
use crate::store::{Consumer, FORMAT_VERSION, Key};

/// Lines that may be appended beyond as many again as the file started with.
const SLACK: usize = 10_000;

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
    Consumer(String, Consumer),
}

pub struct Journal {
    path: PathBuf,
    header: Header,
    /// None after a failed write, which may have left half a line.
    file: Option<File>,
    room: usize,
    _lock: File,
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The file holds the secret, so only its owner may read it.
fn create(path: &Path) -> io::Result<File> {
    File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(path)
}

impl Journal {
    pub fn open(
        path: &Path,
        given: Option<Secret>,
    ) -> io::Result<(Self, Secret, impl Iterator<Item = io::Result<Line>> + use<>)> {
        let lock = create(&beside(path, ".lock"))?;
        lock.try_lock()
            .map_err(|_| io::Error::other("another weir is using it"))?;
        let file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path)?;
        let mut reader = BufReader::new(file);

        let (own, mut first) = (given.map_or_else(Secret::random, Ok)?, Vec::new());
        let header = match reader.read_until(b'\n', &mut first)? {
            0 => Header {
                weir_state: FORMAT_VERSION,
                secret: own.offer(given.is_some()),
            },
            _ => serde_json::from_slice(&first)
                .map_err(|_| io::Error::other("this is not a state file of weir's"))?,
        };
        if header.weir_state != FORMAT_VERSION {
            return Err(io::Error::other(format!(
                "format {} needs a newer weir",
                header.weir_state
            )));
        }
        let secret = own.agree(given.is_some(), &header.secret);
        let secret =
            secret.ok_or_else(|| io::Error::other("it was written under another --secret-file"))?;

        let lines = (2..).map_while(move |number| {
            let mut line = Vec::new();
            match reader.read_until(b'\n', &mut line) {
                Err(error) => Some(Err(error)),
                // A crash can leave half of the last line, which was never acknowledged.
                Ok(_) if !line.ends_with(b"\n") => None,
                Ok(_) => Some(
                    serde_json::from_slice(&line)
                        .map_err(|_| io::Error::other(format!("line {number} is damaged"))),
                ),
            }
        });
        Ok((
            Self {
                path: path.to_owned(),
                header,
                file: None,
                room: 0,
                _lock: lock,
            },
            secret,
            lines,
        ))
    }

    pub fn needs_replacing(&self) -> bool {
        self.file.is_none() || self.room == 0
    }

    pub fn replace(&mut self, lines: Vec<Line>) -> io::Result<()> {
        self.file = None;
        let draft = beside(&self.path, ".new");
        let file = create(&draft)?;
        write_lines(&file, [&self.header])?;
        write_lines(&file, &lines)?;
        fs::rename(draft, &self.path)?;
        (self.file, self.room) = (Some(file), lines.len() + SLACK);
        Ok(())
    }

    pub fn append(&mut self, lines: Vec<Line>) -> io::Result<()> {
        if !lines.is_empty() {
            let file = self.file.take().ok_or(io::ErrorKind::NotFound)?;
            write_lines(&file, &lines)?;
            (self.file, self.room) = (Some(file), self.room.saturating_sub(lines.len()));
        }
        Ok(())
    }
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
