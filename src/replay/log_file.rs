//! Merges log files into one stream of entries, in the order of their times.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;

use super::formats::{Entry, Fields, Parser};
use crate::time::{Micros, SECOND};

/// How far out of order a line may be, and the most lines that are held back for that.
const DISORDER: Micros = 10 * SECOND;
const MOST_HELD: usize = 500_000;
const LONGEST_LINE: u64 = 1 << 20;
const EXAMPLES: usize = 5;

/// What could not be taken as it came.
#[derive(Default)]
pub struct Reading {
    pub unreadable: u64,
    /// The place and the cause. The line itself may hold secrets.
    pub examples: Vec<(String, &'static str)>,
    /// Too far out of order, and so replayed at a later time.
    pub late: u64,
}

pub struct Logs<'f> {
    files: Vec<Log<'f>>,
    /// The time of each file's next entry, and its place.
    next_up: BinaryHeap<Reverse<(Micros, usize)>>,
    reading: Reading,
    now: Micros,
}

struct Log<'f> {
    name: String,
    /// None once it has ended.
    source: Option<Box<dyn BufRead>>,
    parser: Parser<'f>,
    line: Vec<u8>,
    lines: u64,
    /// Entries that came in order, and by time and line those that did not.
    in_order: VecDeque<Entry>,
    out_of_order: BTreeMap<(Micros, u64), Entry>,
}

impl<'f> Logs<'f> {
    pub fn open(paths: &[PathBuf], fields: &'f Fields) -> Result<Self, String> {
        let files = paths.iter().map(|path| {
            let name = path.display().to_string();
            let source = Some(open(path).map_err(|error| format!("{name}: {error}"))?);
            Ok(Log {
                name,
                source,
                parser: Parser::new(fields),
                line: Vec::new(),
                lines: 0,
                in_order: VecDeque::new(),
                out_of_order: BTreeMap::new(),
            })
        });
        let mut logs = Self {
            files: files.collect::<Result<_, String>>()?,
            next_up: BinaryHeap::new(),
            reading: Reading::default(),
            now: 0,
        };
        (0..paths.len()).try_for_each(|place| logs.line_up(place))?;
        Ok(logs)
    }

    fn line_up(&mut self, place: usize) -> Result<(), String> {
        let file = &mut self.files[place];
        file.fill(&mut self.reading)
            .map_err(|error| format!("{}: {error}", file.name))?;
        self.next_up
            .extend(file.earliest().map(|time| Reverse((time, place))));
        Ok(())
    }

    pub fn next(&mut self) -> Result<Option<Entry>, String> {
        let Some(Reverse((_, place))) = self.next_up.pop() else {
            return Ok(None);
        };
        let Some(mut entry) = self.files[place].take() else {
            return Ok(None);
        };
        self.line_up(place)?;
        self.reading.late += u64::from(entry.time < self.now);
        self.now = self.now.max(entry.time);
        entry.time = self.now;
        Ok(Some(entry))
    }

    pub fn into_reading(self) -> Reading {
        self.reading
    }
}

fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    let file: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut file = BufReader::with_capacity(1 << 16, file);
    let is_gzip = file.fill_buf()?.starts_with(&[0x1f, 0x8b]);
    Ok(if is_gzip {
        Box::new(BufReader::new(MultiGzDecoder::new(file)))
    } else {
        Box::new(file)
    })
}

impl Log<'_> {
    fn earliest(&self) -> Option<Micros> {
        let stray = self
            .out_of_order
            .first_key_value()
            .map(|((time, _), _)| *time);
        self.in_order
            .front()
            .map(|entry| entry.time)
            .into_iter()
            .chain(stray)
            .min()
    }

    fn take(&mut self) -> Option<Entry> {
        if self.in_order.front().map(|entry| entry.time) == self.earliest() {
            self.in_order.pop_front()
        } else {
            self.out_of_order.pop_first().map(|(_, entry)| entry)
        }
    }

    /// Reads on until no line that is still to come can be earlier than those held.
    fn fill(&mut self, reading: &mut Reading) -> io::Result<()> {
        loop {
            let latest = self.in_order.back().map(|entry| entry.time);
            let held = self.in_order.len() + self.out_of_order.len();
            // The least number keeps one line with a wild time from ending the wait.
            let has_enough = held >= MOST_HELD
                || (held >= 1_000
                    && latest
                        .zip(self.earliest())
                        .is_some_and(|(latest, earliest)| latest - earliest > DISORDER));
            let Some(source) = self.source.as_mut().filter(|_| !has_enough) else {
                return Ok(());
            };
            self.line.clear();
            let length = source
                .take(LONGEST_LINE)
                .read_until(b'\n', &mut self.line)? as u64;
            self.lines += 1;
            let line = self
                .line
                .strip_prefix("\u{feff}".as_bytes())
                .unwrap_or(&self.line)
                .trim_ascii();
            let entry = if length == 0 {
                self.source = None;
                continue;
            } else if length == LONGEST_LINE && !self.line.ends_with(b"\n") {
                source.skip_until(b'\n')?;
                Err("it is longer than 1 MiB")
            } else if line.is_empty() {
                continue;
            } else if line.contains(&b'\r') {
                Err("it holds a bare carriage return; lines end with a line feed")
            } else {
                self.parser.parse(line)
            };
            match entry {
                Ok(entry) if latest.is_none_or(|latest| latest <= entry.time) => {
                    self.in_order.push_back(entry)
                }
                Ok(entry) => _ = self.out_of_order.insert((entry.time, self.lines), entry),
                Err(cause) => {
                    reading.unreadable += 1;
                    if reading.examples.len() < EXAMPLES {
                        reading
                            .examples
                            .push((format!("{}:{}", self.name, self.lines), cause));
                    }
                }
            }
        }
    }
}
