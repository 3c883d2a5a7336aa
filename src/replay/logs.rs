//! Merges log files into one stream of entries, in the order of their times.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::path::PathBuf;

use super::entry::Entry;
use super::fields::Fields;
use super::log_file::{LineProblems, LogFile};
use crate::time::UnixTime;

pub struct Logs<'f> {
    files: Vec<LogFile<'f>>,
    /// The time of each file's next entry, with the file's index. The earliest is on top.
    queue: BinaryHeap<Reverse<(UnixTime, usize)>>,
    problems: LineProblems,
    /// The time of the last entry that was handed out.
    now: UnixTime,
}

impl<'f> Logs<'f> {
    pub fn open(paths: &[PathBuf], fields: &'f Fields) -> Result<Self, String> {
        let mut files = Vec::new();
        for path in paths {
            files.push(LogFile::open(path, fields)?);
        }
        Self::merge(files)
    }

    fn merge(files: Vec<LogFile<'f>>) -> Result<Self, String> {
        let mut logs = Self {
            files,
            queue: BinaryHeap::new(),
            problems: LineProblems::default(),
            now: UnixTime::EPOCH,
        };
        for index in 0..logs.files.len() {
            logs.enqueue(index)?;
        }
        Ok(logs)
    }

    fn enqueue(&mut self, index: usize) -> Result<(), String> {
        if let Some(time) = self.files[index].next_time(&mut self.problems)? {
            self.queue.push(Reverse((time, index)));
        }
        Ok(())
    }

    /// Time never goes back: an entry that comes too late gets the time of the one before it.
    pub fn next_entry(&mut self) -> Result<Option<Entry>, String> {
        let Some(Reverse((_, index))) = self.queue.pop() else {
            return Ok(None);
        };
        let Some(mut entry) = self.files[index].pop() else {
            return Ok(None);
        };
        self.enqueue(index)?;
        if entry.time < self.now {
            self.problems.late += 1;
            entry.time = self.now;
        }
        self.now = entry.time;
        Ok(Some(entry))
    }

    pub fn into_problems(self) -> LineProblems {
        self.problems
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    fn log_at(seconds: impl IntoIterator<Item = i64>) -> String {
        let line = |second| format!("{{\"time\":{second},\"path\":\"/\"}}\n");
        seconds.into_iter().map(line).collect()
    }

    /// The second at which each entry is replayed.
    fn replayed(texts: &[String]) -> (Vec<i64>, LineProblems) {
        let fields = Fields::new(&[]);
        let open = |text: &String| {
            LogFile::new("log".into(), Box::new(Cursor::new(text.clone())), &fields)
        };
        let mut logs = Logs::merge(texts.iter().map(open).collect()).unwrap();
        let mut seconds = Vec::new();
        while let Some(entry) = logs.next_entry().unwrap() {
            seconds.push(entry.time.timestamp().as_second());
        }
        (seconds, logs.into_problems())
    }

    #[test]
    fn files_are_merged_and_nearby_lines_are_sorted() {
        let (seconds, problems) = replayed(&[log_at([5, 1, 3]), log_at([2, 6, 4])]);
        assert_eq!(seconds, [1, 2, 3, 4, 5, 6]);
        assert_eq!(problems.late, 0);
    }

    #[test]
    fn a_line_far_out_of_order_does_not_turn_time_back() {
        let (seconds, problems) = replayed(&[log_at(10..3_010) + &log_at([1])]);
        assert_eq!(seconds.len(), 3_001);
        assert!(seconds.is_sorted());
        assert_eq!(problems.late, 1);
    }

    #[test]
    fn an_overlong_line_is_named_and_skipped() {
        let text = format!(
            "\u{feff}{}\n{}\n{}",
            log_at([1]),
            "x".repeat(3 << 20),
            log_at([2])
        );
        let (seconds, problems) = replayed(&[text]);
        assert_eq!(seconds, [1, 2]);
        assert_eq!(problems.unreadable, 1);
        assert_eq!(problems.examples[0].location, "log:3");
        assert_eq!(problems.examples[0].cause, "it is longer than 1 MiB");
    }
}
