//! Moves the cache's parts as one tar archive.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path};

use anyhow::{Context, Result, ensure};

use super::{Cache, Part, WIDER_ROOT};
use crate::host::{self, say};

impl Cache {
    /// Whether a folder of this name is a part that this vrnic could boot from.
    fn is_part(&self, name: &OsStr) -> bool {
        Part::all().any(|part| self.place(part).ends_with(name))
            || name.to_string_lossy().starts_with(WIDER_ROOT)
    }

    pub async fn export(&self, file: &Path) -> Result<()> {
        let mut names = names_in(&self.subfolder("")?)?;
        names.retain(|name| self.is_part(name));
        ensure!(
            !names.is_empty(),
            "the cache is empty; `vrnic image build` fills it"
        );

        let unwritable = || format!("cannot write {}", file.display());
        let file = path::absolute(file)?;
        // Its name ends as the file's does, which tells tar how to compress it.
        let unfinished = tempfile::Builder::new()
            .suffix(file.file_name().with_context(unwritable)?)
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(file.with_file_name(""))
            .with_context(unwritable)?;
        let options = [
            "--create",
            "--sparse",
            "--auto-compress",
            "--numeric-owner",
            // Device nodes, if root built the part. Nobody else could unpack them.
            "--exclude=toolchain/dev",
        ];
        (tar(&options, unfinished.path(), &self.folder, &names).await).with_context(unwritable)?;
        unfinished.persist(&file).with_context(unwritable)?;
        say(format!("{} has {} parts", file.display(), names.len()));
        Ok(())
    }

    /// Either all that the file has is usable, or the cache stays as it was.
    pub async fn import(&self, file: &Path) -> Result<()> {
        let shown = file.display();
        let staged = tempfile::tempdir_in(self.subfolder("building")?)?;
        let options = ["--extract", "--no-same-owner"];
        (tar(&options, &path::absolute(file)?, staged.path(), &[]).await)
            .with_context(|| format!("cannot import {shown}"))?;

        let names = names_in(staged.path())?;
        ensure!(!names.is_empty(), "{shown} has no parts");
        for name in &names {
            ensure!(
                self.is_part(name) && staged.path().join(name).join("version").exists(),
                "{shown} has {}, which is no part for this version of vrnic; export with the same one",
                name.display()
            );
        }
        for name in names {
            let place = self.folder.join(&name);
            if place.exists() {
                say(format!("the cache keeps its own {}", name.display()));
            } else {
                fs::rename(staged.path().join(&name), place).with_context(|| self.unwritable())?;
            }
        }
        Ok(())
    }
}

fn names_in(folder: &Path) -> Result<Vec<OsString>> {
    let names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name()));
    names.collect()
}

/// Its complaints go to standard error.
async fn tar(options: &[&str], archive: &Path, folder: &Path, names: &[OsString]) -> Result<()> {
    let mut tar = host::subordinate(host::TAR.find()?)?;
    tar.args(options).arg("--file").arg(archive).args(names);
    let status = tar.current_dir(folder).status().await?;
    ensure!(status.success(), "tar ended with {status}");
    Ok(())
}
