//! Measures rows in turns, and prints their medians as a Markdown table.

use std::num::NonZeroUsize;

use crate::round::Round;

type Figure = fn(&Round) -> f64;

/// Each column's heading, its decimals and its figure.
const COLUMNS: [(&str, usize, Figure); 11] = [
    ("calls/s", 0, |round| round.calls_a_second),
    ("server CPU µs", 1, |round| round.server_cpu_us),
    ("Redis CPU µs", 1, |round| round.redis_cpu_us),
    ("p50 µs", 0, |round| round.p50_us),
    ("p99 µs", 0, |round| round.p99_us),
    ("slowest ms", 1, |round| round.slowest_ms),
    ("peak MiB", 0, |round| round.peak_mib),
    ("bytes a key", 0, |round| round.bytes_a_key),
    ("% to the store", 2, |round| round.percent_to_store),
    ("passed", 0, |round| round.passed),
    ("failed", 0, |round| round.failed),
];

/// The figures for which the first row is compared with each other row.
const COMPARED: [Figure; 4] = [
    |round| round.calls_a_second,
    |round| round.server_cpu_us + round.redis_cpu_us,
    |round| round.p50_us,
    |round| round.p99_us,
];

/// `measure` is given the index of the row to run once.
pub fn table(title: &str, names: &[&str], rounds: NonZeroUsize, measure: impl Fn(usize) -> Round) {
    let mut rows: Vec<Vec<Round>> = names.iter().map(|_| Vec::new()).collect();
    let mut order: Vec<usize> = (0..names.len()).collect();
    for _ in 0..rounds.get() {
        for &row in &order {
            rows[row].push(measure(row));
        }
        // A machine that slowly speeds up or slows down must not favour the row that goes first.
        order.reverse();
    }

    let headings = COLUMNS.map(|(heading, ..)| heading).join(" | ");
    println!(
        "\n| {title} | {headings} | first row's calls/s, CPU, p50, p99 | calls/s ratio in each round |"
    );
    println!("{}|", "|---".repeat(COLUMNS.len() + 3));
    for (index, (name, row)) in names.iter().zip(&rows).enumerate() {
        let comparison = match index {
            0 => "|".into(),
            _ => comparison_cells(&rows[0], row),
        };
        println!("| {name} | {} | {comparison} |", median_cells(row));
    }
}

fn median(rounds: &[Round], figure: Figure) -> f64 {
    let mut figures: Vec<f64> = rounds.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

fn median_cells(row: &[Round]) -> String {
    let cells = COLUMNS.map(|(_, decimals, figure)| {
        let median = median(row, figure);
        if median.is_nan() {
            String::new()
        } else {
            format!("{median:.decimals$}")
        }
    });
    cells.join(" | ")
}

/// Divides the first row's medians by this row's. The ratios of single rounds show how much of a
/// difference is noise.
fn comparison_cells(first: &[Round], row: &[Round]) -> String {
    let of_medians =
        COMPARED.map(|figure| format!("{:.2}×", median(first, figure) / median(row, figure)));
    let mut of_rounds = Vec::new();
    for (first, other) in first.iter().zip(row) {
        of_rounds.push(format!(
            "{:.2}",
            first.calls_a_second / other.calls_a_second
        ));
    }
    format!("{} | {}", of_medians.join(", "), of_rounds.join(", "))
}
