//! Tables for people, as text and as pages.

mod explanation;
mod page;

use std::fmt;

pub use explanation::explanation;
pub use page::{columns, page};

pub struct Table {
    pub title: String,
    headings: Vec<&'static str>,
    rows: Vec<Vec<Cell>>,
}

pub enum Cell {
    Text(String),
    Number(u64),
}

impl<T: fmt::Display + ?Sized> From<&T> for Cell {
    fn from(text: &T) -> Self {
        // A caller's name must not steer a terminal.
        Self::Text(text.to_string().replace(char::is_control, "\u{fffd}"))
    }
}

impl From<u64> for Cell {
    fn from(number: u64) -> Self {
        Self::Number(number)
    }
}

impl From<Option<u64>> for Cell {
    fn from(number: Option<u64>) -> Self {
        number.map_or("".into(), Self::Number)
    }
}

impl Table {
    pub fn new<const N: usize>(
        title: impl Into<String>,
        headings: [&'static str; N],
        rows: impl IntoIterator<Item = [Cell; N]>,
    ) -> Self {
        Self {
            title: title.into(),
            headings: headings.into(),
            rows: rows.into_iter().map(Vec::from).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn holds_numbers(&self, column: usize) -> bool {
        self.rows
            .iter()
            .any(|row| matches!(row.get(column), Some(Cell::Number(_))))
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Number(number) => number.fmt(f),
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines: Vec<Vec<String>> =
            vec![self.headings.iter().map(ToString::to_string).collect()];
        lines.extend(
            self.rows
                .iter()
                .map(|row| row.iter().map(Cell::to_string).collect()),
        );
        let layout = |column: usize| {
            let width = lines
                .iter()
                .map(|line| line[column].chars().count())
                .max()
                .unwrap_or(0);
            (width.min(80), self.holds_numbers(column))
        };
        let layouts: Vec<_> = (0..self.headings.len()).map(layout).collect();
        writeln!(f, "{}", self.title)?;
        for line in &lines {
            let cells = line
                .iter()
                .zip(&layouts)
                .map(|(cell, &(width, is_number))| {
                    if is_number {
                        format!("  {cell:>width$}")
                    } else {
                        format!("  {cell:width$}")
                    }
                });
            writeln!(f, "{}", cells.collect::<String>().trim_end())?;
        }
        Ok(())
    }
}
