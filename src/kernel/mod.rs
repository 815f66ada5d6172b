//! The kernel that a guest boots: one of Debian's, or the user's own.

pub mod config;
pub mod own;

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result};

/// One of Debian's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    /// Debian 11's, the last with `i40iw`.
    Old,
    /// Debian 13's own.
    Stable,
    /// The newest in backports when it was fetched.
    Latest,
}

impl Kernel {
    pub const ALL: [Self; 3] = [Self::Old, Self::Stable, Self::Latest];
}

impl Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Old => "5.10",
            Self::Stable => "6.12",
            Self::Latest => "latest",
        })
    }
}

impl FromStr for Kernel {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL
            .into_iter()
            .find(|kernel| kernel.to_string().eq_ignore_ascii_case(name))
            .with_context(|| {
                format!("unknown kernel `{name}`; the kernels are 5.10, 6.12 and latest")
            })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Stock(Kernel),
    /// A build tree or a package.
    Own(PathBuf),
}

impl FromStr for Source {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse() {
            Ok(kernel) => Ok(Self::Stock(kernel)),
            Err(_) if text.contains('/') || Path::new(text).exists() => Ok(Self::Own(text.into())),
            Err(error) => anyhow::bail!("{error}, or a path with a / in it"),
        }
    }
}
