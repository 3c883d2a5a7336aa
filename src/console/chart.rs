//! A bar chart, as SVG within a page.

use maud::{Markup, html};

/// In percent of the chart's height. A small count must still look different from none.
const MIN_VISIBLE_HEIGHT: f64 = 1.5;

#[derive(Debug, PartialEq, Eq)]
pub struct Bar {
    pub label: String,
    pub total: u64,
    /// The part of the total that is drawn in red.
    pub marked: u64,
}

/// The axis shows the first and the last label. Pointing at a bar shows its own.
pub fn bar_chart(title: &str, bars: &[Bar]) -> Markup {
    let highest = bars.iter().map(|bar| bar.total).max().unwrap_or(0).max(1);
    let height = |value: u64| match value {
        0 => 0.0,
        _ => (value as f64 / highest as f64 * 100.0).max(MIN_VISIBLE_HEIGHT),
    };
    html! {
        section.wide {
            h2 { (title) }
            p.axis { (highest) }
            svg viewBox={ "0 0 " (bars.len().max(1)) " 100" } preserveAspectRatio="none" role="img" aria-label=(title) {
                @for (x, Bar { label, total, marked }) in bars.iter().enumerate() {
                    g {
                        title { (label) ": " (total) ", of which " (marked) " in red" }
                        rect x=(x) y=(100.0 - height(*total)) width="0.85" height=(height(*total)) {}
                        rect.marked x=(x) y=(100.0 - height(*marked)) width="0.85" height=(height(*marked)) {}
                    }
                }
            }
            p.axis {
                @if let Some(first) = bars.first() { span { (first.label) } }
                @if let Some(last) = bars.last() { span { (last.label) } }
            }
        }
    }
}
