//! Prints the medians of a workload's rounds as a Markdown table.

use crate::load::Tally;
use crate::workload::Workload;

const COLUMNS: [(&str, usize); 8] = [
    ("calls/s", 0),
    ("server CPU µs", 1),
    ("Redis CPU µs", 1),
    ("p50 µs", 0),
    ("p99 µs", 0),
    ("peak MiB", 0),
    ("passed", 0),
    ("failed", 0),
];

/// A figure for each of [`COLUMNS`].
pub struct Round([f64; 8]);

impl Round {
    pub fn new(mut tally: Tally, cpu_before: [f64; 2], cpu_after: [f64; 2], memory: f64) -> Self {
        tally.latencies.sort_unstable();
        let calls = tally.latencies.len() as f64;
        let cpu = |process: usize| (cpu_after[process] - cpu_before[process]) * 1e6 / calls;
        let latency =
            |share: f64| tally.latencies[((calls - 1.0) * share) as usize].as_secs_f64() * 1e6;
        let speed = calls / tally.elapsed.as_secs_f64();
        Self([
            speed,
            cpu(0),
            cpu(1),
            latency(0.5),
            latency(0.99),
            memory,
            tally.passed as f64,
            tally.failed as f64,
        ])
    }
}

fn medians(rounds: &[Round]) -> [f64; 8] {
    std::array::from_fn(|column| {
        let mut figures: Vec<f64> = rounds.iter().map(|round| round.0[column]).collect();
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    })
}

/// The other rows end with the first row's figures as ratios to theirs.
pub fn print(workload: Workload, results: &[(&str, Vec<Round>)]) {
    let titles = COLUMNS.map(|(title, _)| title).join(" | ");
    println!(
        "\n| {workload:?} | {titles} | first row's calls/s, CPU, p50, p99 |\n{}|",
        "|---".repeat(COLUMNS.len() + 2)
    );
    let compared =
        |[speed, server, redis, p50, p99, ..]: [f64; 8]| [speed, server + redis, p50, p99];
    let weir = compared(medians(&results[0].1));
    for (place, (name, rounds)) in results.iter().enumerate() {
        let figures = medians(rounds);
        let cells: Vec<_> = figures
            .iter()
            .zip(COLUMNS)
            .map(|(figure, (_, digits))| format!("{figure:.digits$}"))
            .collect();
        let ratios =
            weir.iter().zip(compared(figures)).map(|(own, other)| format!("{:.2}×", own / other));
        let ratios: Vec<_> = ratios.filter(|_| place > 0).collect();
        println!("| {name} | {} | {} |", cells.join(" | "), ratios.join(", "));
    }
}
