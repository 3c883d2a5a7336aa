//! Pages that need no script and no other file.

use maud::{DOCTYPE, Markup, PreEscaped, Render, html};

use super::{Cell, Table};

pub fn page(title: &str, navigation: Markup, content: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'; form-action 'self'";
                title { (title) " · weir" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header { h1 { b { "weir" } " " (title) } nav { (navigation) } }
                main { (content) }
            }
        }
    }
}

/// The last column gets a bar if it holds numbers.
impl Render for Table {
    fn render(&self) -> Markup {
        let last = |row: &Vec<Cell>| match row.last() {
            Some(Cell::Number(number)) => *number as f64,
            _ => 0.0,
        };
        let largest = self.rows.iter().map(last).fold(1.0, f64::max);
        html! {
            section.wide[self.headings.len() > 4] {
                h2 { (self.title) }
                @if self.is_empty() { p.quiet { "None" } } @else {
                    table {
                        tr { @for (column, heading) in self.headings.iter().enumerate() {
                            th.number[self.holds_numbers(column)] { (heading) }
                        } }
                        @for row in &self.rows {
                            tr style={ "--share:" ((last(row) / largest * 100.0).round()) "%" } {
                                @for cell in row { td.number[matches!(cell, Cell::Number(_))] { (cell) } }
                            }
                        }
                    }
                }
            }
        }
    }
}

/// A plot with a column for each label: its total, and the part of that to be marked.
pub fn columns(title: &str, values: &[(String, u64, u64)]) -> Markup {
    let highest = values
        .iter()
        .map(|(_, total, _)| *total)
        .max()
        .unwrap_or(0)
        .max(1);
    let height = |value: u64| {
        if value == 0 {
            0.0
        } else {
            (value as f64 / highest as f64 * 100.0).max(1.5)
        }
    };
    html! {
        section.wide {
            h2 { (title) }
            p.axis { (highest) }
            svg viewBox={ "0 0 " (values.len().max(1)) " 100" } preserveAspectRatio="none" role="img" aria-label=(title) {
                @for (x, (label, total, marked)) in values.iter().enumerate() {
                    g {
                        title { (label) ": " (total) ", of which " (marked) " in red" }
                        rect x=(x) y=(100.0 - height(*total)) width="0.85" height=(height(*total)) {}
                        rect.marked x=(x) y=(100.0 - height(*marked)) width="0.85" height=(height(*marked)) {}
                    }
                }
            }
            p.axis { @for (label, ..) in values.first().into_iter().chain(values.last()) { span { (label) } } }
        }
    }
}
