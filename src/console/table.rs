//! A table, and its layout as text.

use std::fmt;

/// A longer cell is not cut, but the other rows are not padded to match it.
const MAX_COLUMN_WIDTH: usize = 80;

pub struct Table {
    pub title: String,
    pub(super) headings: Vec<&'static str>,
    pub(super) rows: Vec<Vec<Cell>>,
}

pub enum Cell {
    Text(String),
    Number(u64),
}

impl<T: fmt::Display + ?Sized> From<&T> for Cell {
    fn from(text: &T) -> Self {
        // Cells hold names that callers chose, and a terminal would obey control characters in them.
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

    pub(super) fn holds_numbers(&self, column: usize) -> bool {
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
        for row in &self.rows {
            lines.push(row.iter().map(Cell::to_string).collect());
        }
        for column in 0..self.headings.len() {
            let widths = lines.iter().map(|line| line[column].chars().count());
            let width = widths.max().unwrap_or(0).min(MAX_COLUMN_WIDTH);
            let aligns_right = self.holds_numbers(column);
            for line in &mut lines {
                let cell = &mut line[column];
                *cell = if aligns_right {
                    format!("  {cell:>width$}")
                } else {
                    format!("  {cell:width$}")
                };
            }
        }
        writeln!(f, "{}", self.title)?;
        for line in lines {
            writeln!(f, "{}", line.concat().trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_aligns_left_and_numbers_align_right() {
        let rows = [
            ["café".into(), 7.into()],
            ["a".into(), 1_234_567.into()],
            ["b".into(), None.into()],
        ];
        let text = Table::new("Callers", ["who", "calls"], rows).to_string();
        let lines: Vec<_> = text.lines().collect();
        assert_eq!(
            lines,
            [
                "Callers",
                "  who     calls",
                "  café        7",
                "  a     1234567",
                "  b"
            ]
        );
    }

    #[test]
    fn control_characters_do_not_reach_the_terminal() {
        assert_eq!(
            Cell::from("a\x1b[2J\nb").to_string(),
            "a\u{fffd}[2J\u{fffd}b"
        );
    }

    #[test]
    fn one_long_cell_does_not_widen_every_row() {
        let long = "x".repeat(500);
        let rows = [[(&long).into(), 1.into()], ["y".into(), 2.into()]];
        let text = Table::new("", ["who", "n"], rows).to_string();
        assert!(text.contains(&long));
        assert_eq!(text.lines().last().unwrap().len(), MAX_COLUMN_WIDTH + 5);
    }
}
