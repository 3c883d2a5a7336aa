//! Reads one log, and puts its entries in the order of their times.
//!
//! Servers write a line when a request ends, but often give it the time at which the request began.
//! So lines are a little out of order, and some are held back until no earlier one can still come.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

use super::entry::Entry;
use super::fields::Fields;
use super::parser::Parser;
use crate::time::{Micros, SECOND, UnixTime};

/// How far out of order a line may be and still be replayed at its own time.
const MAX_DISORDER: Micros = 10 * SECOND;
/// One line with a wildly wrong time would make the entries held seem to span `MAX_DISORDER`, so at
/// least this many are held.
const MIN_HELD: usize = 1_000;
const MAX_HELD: usize = 500_000;
const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_EXAMPLES: usize = 5;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The lines that could not be replayed as they were written.
#[derive(Default)]
pub struct LineProblems {
    pub unreadable: u64,
    /// The first few unreadable lines.
    pub examples: Vec<UnreadableLine>,
    /// Lines that were too far out of order, and so were replayed at a later time.
    pub late: u64,
}

/// The line's text is not kept, since it may hold secrets.
pub struct UnreadableLine {
    /// As `FILE:LINE`.
    pub location: String,
    pub cause: &'static str,
}

pub struct LogFile<'f> {
    name: String,
    source: Box<dyn BufRead>,
    has_ended: bool,
    parser: Parser<'f>,
    line: Vec<u8>,
    line_number: u64,
    held: ReorderBuffer,
}

impl<'f> LogFile<'f> {
    /// The file may be gzipped, and `-` is standard input.
    pub fn open(path: &Path, fields: &'f Fields) -> Result<Self, String> {
        let name = path.display().to_string();
        let source = decompressed(path).map_err(|error| format!("{name}: {error}"))?;
        Ok(Self::new(name, source, fields))
    }

    pub fn new(name: String, source: Box<dyn BufRead>, fields: &'f Fields) -> Self {
        Self {
            name,
            source,
            has_ended: false,
            parser: Parser::new(fields),
            line: Vec::new(),
            line_number: 0,
            held: ReorderBuffer::default(),
        }
    }

    /// Reads far enough ahead to know the time of the next entry. There is none at the log's end.
    pub fn next_time(&mut self, problems: &mut LineProblems) -> Result<Option<UnixTime>, String> {
        while !self.has_ended && !self.held.has_enough() {
            self.read_line(problems)
                .map_err(|error| format!("{}: {error}", self.name))?;
        }
        Ok(self.held.earliest_time())
    }

    /// Takes the entry whose time `next_time` gave.
    pub fn pop(&mut self) -> Option<Entry> {
        self.held.pop_earliest()
    }

    fn read_line(&mut self, problems: &mut LineProblems) -> io::Result<()> {
        self.line.clear();
        let mut bounded = self.source.by_ref().take(MAX_LINE_BYTES);
        let length = bounded.read_until(b'\n', &mut self.line)? as u64;
        self.has_ended = length == 0;
        self.line_number += 1;

        let text = self
            .line
            .strip_prefix(BYTE_ORDER_MARK)
            .unwrap_or(&self.line)
            .trim_ascii();
        let parsed = if length == MAX_LINE_BYTES && !self.line.ends_with(b"\n") {
            self.source.skip_until(b'\n')?;
            Err("it is longer than 1 MiB")
        } else if text.is_empty() {
            return Ok(());
        } else if text.contains(&b'\r') {
            Err("it holds a bare carriage return; lines end with a line feed")
        } else {
            self.parser.parse(text)
        };
        match parsed {
            Ok(entry) => self.held.push(entry, self.line_number),
            Err(cause) => {
                problems.unreadable += 1;
                if problems.examples.len() < MAX_EXAMPLES {
                    let location = format!("{}:{}", self.name, self.line_number);
                    problems.examples.push(UnreadableLine { location, cause });
                }
            }
        }
        Ok(())
    }
}

fn decompressed(path: &Path) -> io::Result<Box<dyn BufRead>> {
    let file: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut file = BufReader::with_capacity(1 << 16, file);
    if file.fill_buf()?.starts_with(&GZIP_MAGIC) {
        Ok(Box::new(BufReader::new(MultiGzDecoder::new(file))))
    } else {
        Ok(Box::new(file))
    }
}

/// The entries that have been read but not yet replayed. Most come in order, and a queue is much
/// cheaper for those than a sorted map.
#[derive(Default)]
struct ReorderBuffer {
    in_order: VecDeque<Entry>,
    /// By time, and then by line number.
    out_of_order: BTreeMap<(UnixTime, u64), Entry>,
}

impl ReorderBuffer {
    fn push(&mut self, entry: Entry, line_number: u64) {
        if self.latest_time().is_none_or(|latest| latest <= entry.time) {
            self.in_order.push_back(entry);
        } else {
            self.out_of_order.insert((entry.time, line_number), entry);
        }
    }

    fn latest_time(&self) -> Option<UnixTime> {
        self.in_order.back().map(|entry| entry.time)
    }

    fn earliest_time(&self) -> Option<UnixTime> {
        let firsts = [self.in_order.front(), self.out_of_order.values().next()];
        firsts.into_iter().flatten().map(|entry| entry.time).min()
    }

    fn pop_earliest(&mut self) -> Option<Entry> {
        if self.in_order.front().map(|entry| entry.time) == self.earliest_time() {
            self.in_order.pop_front()
        } else {
            self.out_of_order.pop_first().map(|(_, entry)| entry)
        }
    }

    /// Whether the earliest entry can be replayed without reading further.
    fn has_enough(&self) -> bool {
        let held = self.in_order.len() + self.out_of_order.len();
        let span = match (self.earliest_time(), self.latest_time()) {
            (Some(earliest), Some(latest)) => latest.since(earliest),
            _ => 0,
        };
        held >= MAX_HELD || (held >= MIN_HELD && span > MAX_DISORDER)
    }
}
