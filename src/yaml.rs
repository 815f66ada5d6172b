//! Reads the files that users write.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{
    Error, MessageFormatter, UserMessageFormatter, budget, from_str_with_options, options,
};

pub const MAX_FILE_BYTES: u64 = 1 << 20;
const MOST_NESTING: usize = 32;
/// These two count what aliases repeat.
const MOST_VALUES: usize = 200_000;
const MOST_TEXT_BYTES: usize = 4 << 20;

/// `kind` is what messages call the file.
pub fn read(kind: &str, path: &Path) -> Result<String> {
    let read = || {
        let mut text = String::new();
        let length = File::open(path)?
            .take(MAX_FILE_BYTES + 1)
            .read_to_string(&mut text)? as u64;
        ensure!(length <= MAX_FILE_BYTES, "it is larger than 1 MiB");
        anyhow::Ok(text)
    };
    read().with_context(|| format!("cannot read {kind} file {}", path.display()))
}

pub fn parse<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    let options = options! {
        budget: budget! {
            max_depth: MOST_NESTING,
            max_nodes: MOST_VALUES,
            max_aliases: MOST_VALUES,
            max_merge_keys: MOST_VALUES,
            max_total_scalar_bytes: MOST_TEXT_BYTES,
            // It would refuse a hundred rules that share one anchor.
            enforce_alias_anchor_ratio: false,
        },
        coerce_quoted_scalars: true,
    };
    from_str_with_options(text.trim_start_matches('\u{feff}'), options).map_err(|error| {
        let line = error.location().map_or(1, |location| location.line());
        let words = text
            .lines()
            .nth(line.saturating_sub(1) as usize)
            .unwrap_or_default();
        // The escapes show what looks like a space and is none.
        let words = format!("{:.100}", words.trim_ascii());
        at_line(
            path,
            line,
            &format!("{:.800}, in {words:?}", explain(error.without_snippet())),
        )
    })
}

fn explain(error: &Error) -> String {
    match error.budget_breach() {
        Some(BudgetBreach::Depth { .. }) => format!("it nests more than {MOST_NESTING} levels"),
        Some(BudgetBreach::ScalarBytes { .. }) => {
            "with its aliases, it has more than 4 MiB of text".into()
        }
        Some(_) => format!("with its aliases, it has more than {MOST_VALUES} keys and values"),
        None if let Error::InvalidScalar { ty, .. } = error
            && ty.starts_with('u') =>
        {
            "expected a whole number, neither negative nor too large".into()
        }
        None => UserMessageFormatter.format_message(error).into(),
    }
}

/// The message may repeat a word of any length, so it is cut.
pub fn at_line(path: &Path, line: u64, message: &str) -> anyhow::Error {
    anyhow!("{}:{line}: {message:.1000}", path.display())
}

pub fn within<'de, D: Deserializer<'de>, const MIN: u32, const MAX: u32>(
    input: D,
) -> Result<u32, D::Error> {
    match u32::deserialize(input)? {
        value if (MIN..=MAX).contains(&value) => Ok(value),
        value => Err(D::Error::custom(format!(
            "{value} is not between {MIN} and {MAX}"
        ))),
    }
}
