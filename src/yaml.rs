//! Reads the files that users write.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};

pub const MAX_FILE_BYTES: u64 = 1 << 20;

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
    serde_saphyr::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        let line = error.location().map_or(1, |location| location.line());
        anyhow!("{}:{line}: {}", path.display(), error.without_snippet())
    })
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
