//! HTML pages that need no script and no other file, and tables on them.

use maud::{DOCTYPE, Markup, PreEscaped, Render, html};

use super::table::{Cell, Table};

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

/// The number in a row's last cell, or 0 if that holds text.
fn last_number(row: &[Cell]) -> u64 {
    match row.last() {
        Some(Cell::Number(number)) => *number,
        _ => 0,
    }
}

/// If the last column holds numbers, the style sheet draws a bar behind each. `--share` is its length.
impl Render for Table {
    fn render(&self) -> Markup {
        let numbers = self.rows.iter().map(|row| last_number(row));
        let largest = numbers.max().unwrap_or(0).max(1);
        let percent = |row| (last_number(row) as f64 / largest as f64 * 100.0).round();
        html! {
            section.wide[self.headings.len() > 4] {
                h2 { (self.title) }
                @if self.is_empty() { p.quiet { "None" } } @else {
                    table {
                        tr { @for (column, heading) in self.headings.iter().enumerate() {
                            th.number[self.holds_numbers(column)] { (heading) }
                        } }
                        @for row in &self.rows {
                            tr style={ "--share:" (percent(row)) "%" } {
                                @for cell in row { td.number[matches!(cell, Cell::Number(_))] { (cell) } }
                            }
                        }
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_stay_text_and_bars_are_shares_of_the_largest() {
        let rows = [["<script>".into(), 1.into()], ["b".into(), 4.into()]];
        let html = Table::new("<i>", ["who", "calls"], rows)
            .render()
            .into_string();
        assert!(
            html.contains("&lt;script&gt;") && html.contains("&lt;i&gt;"),
            "{html}"
        );
        assert!(
            html.contains("--share:25%") && html.contains("--share:100%"),
            "{html}"
        );
    }
}
