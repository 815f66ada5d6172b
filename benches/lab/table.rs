//! The figures, and their Markdown table.

use vrnic::models::Model;

use crate::Figure;
use crate::rows::{MIB, Row, Unit};

pub struct Column {
    pub model: Model,
    /// `None` for the working tree.
    pub revision: Option<String>,
    /// For each row.
    pub figures: Vec<Option<Figure>>,
}

impl Column {
    pub fn name(&self) -> String {
        match &self.revision {
            Some(revision) => format!("{} at {revision}", self.model),
            None => self.model.to_string(),
        }
    }
}

pub struct Table {
    pub rows: Vec<Row>,
    pub memcpy: Vec<Option<Figure>>,
    pub columns: Vec<Column>,
}

impl Table {
    /// The figure that a column has in the row of this name.
    pub fn find(&self, figures: &[Option<Figure>], name: &str) -> Option<Figure> {
        figures[self.rows.iter().position(|row| row.name == name)?]
    }

    pub fn figures(&self) -> String {
        let mut heads = vec!["Row".into(), "Unit".into(), "Host memcpy".into()];
        heads.extend(self.columns.iter().map(Column::name));
        let lines = self.rows.iter().enumerate().map(|(index, row)| {
            let others = self.columns.iter().map(|column| column.figures[index]);
            let figures: Vec<_> = [self.memcpy[index]].into_iter().chain(others).collect();
            let is_long = figures.iter().flatten().any(|figure| figure.value > 1.0);
            let show = |figure: &Option<Figure>| match figure {
                Some(figure) => rounded(in_unit(row.unit, figure.value, is_long).0),
                None => "-".into(),
            };
            let names = [row.name.clone(), in_unit(row.unit, 1.0, is_long).1.into()];
            names.into_iter().chain(figures.iter().map(show)).collect()
        });
        markdown(heads, lines)
    }
}

pub fn in_unit(unit: Unit, value: f64, is_long: bool) -> (f64, &'static str) {
    match unit {
        Unit::Time if is_long => (value, "s"),
        Unit::Time => (value * 1e6, "µs"),
        Unit::Rate => (1e-3 / value, "k/s"),
        Unit::Bandwidth(size) => (size as f64 / MIB as f64 / value, "MiB/s"),
        Unit::Load => (value * 100.0, "%"),
        Unit::Memory => (value / MIB as f64, "MiB"),
    }
}

pub fn rounded(number: f64) -> String {
    match number {
        100.0.. => format!("{number:.0}"),
        10.0.. => format!("{number:.1}"),
        _ => format!("{number:.2}"),
    }
}

/// Two columns of text, and then numbers.
pub fn markdown(heads: Vec<String>, lines: impl Iterator<Item = Vec<String>>) -> String {
    let lines: Vec<_> = lines.collect();
    let width = |column: usize| {
        let cells = lines.iter().chain([&heads]).map(|line| &line[column]);
        cells.map(|cell| cell.chars().count()).fold(3, usize::max)
    };
    let rule = (0..heads.len()).map(|column| if column < 2 { "---" } else { "--:" }.to_owned());
    let show = |line: &Vec<String>| {
        let cell = |(column, text): (usize, &String)| match column {
            ..2 => format!(" {text:<0$} |", width(column)),
            _ => format!(" {text:>0$} |", width(column)),
        };
        format!(
            "|{}\n",
            line.iter().enumerate().map(cell).collect::<String>()
        )
    };
    let top = [&heads, &rule.collect()].map(show).concat();
    top + &lines.iter().map(show).collect::<String>()
}
