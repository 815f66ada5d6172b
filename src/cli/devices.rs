//! `vrnic devices`: the models, what a rule may name on each, and its timing profile.

use std::collections::BTreeSet;
use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use firmware_model::faults::{Term, Vocabulary};
use firmware_model::layout::Codes;
use tabwriter::TabWriter;

use crate::faults::FaultFile;
use crate::models::Model;
use crate::timing::{self, Figure};

#[derive(Args)]
pub struct Options {
    /// List this model's commands, fields, events, faults and timing profile
    model: Option<Model>,
    /// Print the JSON Schema of fault files
    #[arg(long, conflicts_with = "model")]
    schema: bool,
}

impl Options {
    pub fn execute(self) -> Result<()> {
        let mut out = TabWriter::new(io::stdout());
        match self.model {
            Some(model) => {
                describe(&mut out, model.vocabulary())?;
                describe_timing(&mut out, model)?;
            }
            None if self.schema => writeln!(out, "{}", FaultFile::schema()?)?,
            None => Model::ALL
                .iter()
                .try_for_each(|model| writeln!(out, "{model}\t{}", model.summary()))?,
        }
        Ok(out.flush()?)
    }
}

fn describe(out: &mut impl Write, Vocabulary { terms, faults }: &Vocabulary) -> io::Result<()> {
    let names = |codes: Codes| {
        codes
            .iter()
            .map(|code| code.0)
            .collect::<Vec<_>>()
            .join(" ")
    };
    for terms in terms.chunk_by(|one, other| one.kind == other.kind) {
        writeln!(out, "{}:", terms[0].kind)?;
        // Names with the same fields share a line.
        let mut groups: Vec<Vec<&Term>> = Vec::new();
        for term in terms {
            match groups
                .iter_mut()
                .find(|group| group[0].fields == term.fields)
            {
                Some(group) => group.push(term),
                None => groups.push(vec![term]),
            }
        }
        for group in groups {
            let names: Vec<_> = group.iter().map(|term| &*term.name).collect();
            let fields: Vec<_> = group[0].fields.iter().map(|field| &*field.name).collect();
            writeln!(
                out,
                "  {}\n      fields: {}",
                names.join(" "),
                fields.join(" ")
            )?;
        }
        if let Some(failures) = terms[0].failures {
            writeln!(out, "  fail-with: {}", names(failures.codes))?;
        }
        writeln!(out)?;
    }

    writeln!(out, "named values:")?;
    let fields = terms
        .iter()
        .flat_map(|term| &term.fields)
        .filter(|field| !field.codes.is_empty());
    for (field, codes) in BTreeSet::from_iter(fields.map(|field| (&field.name, field.codes))) {
        writeln!(out, "  {field}\t{}", names(codes))?;
    }
    writeln!(out, "\nfault:")?;
    faults
        .iter()
        .try_for_each(|fault| writeln!(out, "  {}\t{}", fault.name, fault.summary))
}

fn describe_timing(out: &mut impl Write, model: Model) -> io::Result<()> {
    let Some(figures) = timing::figures(model) else {
        return Ok(());
    };
    writeln!(out, "\ntiming profile:")?;
    for (parameter, Figure(value, basis, source)) in figures {
        let meaning = parameter.meaning();
        writeln!(
            out,
            "  {parameter}\t{value}\t{meaning}\n  \t\t{basis:?}: {source}"
        )?;
    }
    Ok(())
}
