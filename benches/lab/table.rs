//! Prints the figures as a Markdown table, and judges the targets.

use vrnic::models::Model;

use crate::workloads::{LARGE_WRITES, MIB, Quantity, SMALL_READ, Workload};

const LEAST_SHARE_OF_MEMCPY: f64 = 0.25;
const LEAST_GAIN_ON_BASELINE: f64 = 10.0;
/// The other cards are measured against this one.
const REFERENCE: Model = Model::Connectx5;
const MOST_SLOWDOWN: f64 = 2.0;

pub struct Column {
    pub name: &'static str,
    /// Seconds per message, for each workload.
    pub figures: Vec<Option<f64>>,
}

impl Column {
    /// How many times faster than `other`.
    fn speed(&self, other: &Column, row: usize) -> Option<f64> {
        Some(other.figures[row]? / self.figures[row]?)
    }
}

pub fn print(
    workloads: &[&Workload],
    memcpy: &Column,
    baseline: Option<&Column>,
    cards: &[Column],
) {
    let rows = || workloads.iter().enumerate();
    let mut columns = vec![cells("Test", rows().map(|(_, it)| Some(it.name())))];
    let figures = |column: &Column| {
        let shown = rows().map(|(row, it)| Some(with_unit(it, column.figures[row]?)));
        cells(column.name, shown)
    };
    columns.push(figures(memcpy));
    columns.extend(baseline.map(figures));
    let reference = cards.iter().find(|card| card.name == REFERENCE.name());
    let reference_for = |card: &Column| reference.filter(|it| it.name != card.name);
    for card in cards {
        columns.push(figures(card));
        if reference_for(card).is_none() {
            let shares = rows().map(|(row, _)| Some(percent(card.speed(memcpy, row)?)));
            columns.push(cells("Of memcpy", shares));
        }
        if let Some(other) = reference_for(card).or(baseline) {
            let gains = rows().map(|(row, _)| Some(format!("{:.2}x", card.speed(other, row)?)));
            columns.push(cells(&format!("Against {}", other.name), gains));
        }
    }
    print_aligned(&columns);

    let row_of = |wanted| workloads.iter().position(|&&it| it == wanted);
    for card in cards {
        let name = card.name;
        match row_of(LARGE_WRITES).and_then(|row| card.speed(memcpy, row)) {
            Some(share) => println!(
                "{name}: 1 MiB writes reach {} of host memcpy. Target: at least {}, {}",
                percent(share),
                percent(LEAST_SHARE_OF_MEMCPY),
                verdict(share >= LEAST_SHARE_OF_MEMCPY)
            ),
            None => println!("{name}: the target for 1 MiB writes was not measured"),
        }
        match row_of(SMALL_READ).and_then(|row| card.speed(baseline?, row)) {
            Some(gain) => println!(
                "{name}: a 64 B read takes 1/{gain:.1} of Soft-RoCE's time. Target: at most \
                 1/{LEAST_GAIN_ON_BASELINE}, {}",
                verdict(gain >= LEAST_GAIN_ON_BASELINE)
            ),
            None => println!("{name}: the target for a 64 B read was not measured"),
        }
        if let Some(reference) = reference_for(card) {
            judge_against(reference, card, workloads);
        }
    }
}

fn judge_against(reference: &Column, card: &Column, workloads: &[&Workload]) {
    let miss = |(row, workload): (usize, &&Workload)| match reference.speed(card, row) {
        Some(slowdown) if slowdown <= MOST_SLOWDOWN => None,
        Some(slowdown) => Some(format!("\n  {}: {slowdown:.1}x slower", workload.name())),
        None if !workload.runs_on(card.name) => None,
        None => Some(format!("\n  {}: not measured", workload.name())),
    };
    let misses: String = workloads.iter().enumerate().filter_map(miss).collect();
    println!(
        "{}: Target: every row within {MOST_SLOWDOWN}x of {REFERENCE}, {}{misses}",
        card.name,
        verdict(misses.is_empty())
    );
}

pub fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

fn percent(share: f64) -> String {
    let decimals = if share < 0.01 { 2 } else { 0 };
    format!("{:.decimals$}%", share * 100.0)
}

fn with_unit(workload: &Workload, seconds: f64) -> String {
    match workload.quantity {
        Quantity::Bandwidth => format!("{:.0} MiB/s", workload.size as f64 / MIB as f64 / seconds),
        Quantity::Rate => format!("{:.1} k/s", 1e-3 / seconds),
        Quantity::Latency => format!("{:.1} µs", seconds * 1e6),
    }
}

fn cells(heading: &str, values: impl Iterator<Item = Option<String>>) -> Vec<String> {
    let top = [heading.to_owned(), "---".to_owned()].into_iter();
    top.chain(values.map(|value| value.unwrap_or_else(|| "-".into())))
        .collect()
}

fn print_aligned(columns: &[Vec<String>]) {
    println!();
    for row in 0..columns[0].len() {
        for (index, column) in columns.iter().enumerate() {
            let widths = column.iter().map(|cell| cell.chars().count());
            let width = widths.max().unwrap_or_default();
            match index {
                0 => print!("| {:<width$} |", column[row]),
                _ => print!(" {:>width$} |", column[row]),
            }
        }
        println!();
    }
    println!();
}
