//! The manual is true: its links lead somewhere, its files load and its commands work.

#[path = "../common/mod.rs"]
pub mod common;
mod features;
mod pages;

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use clap::error::ErrorKind;
use common::{ends_with, repository, write_script};
use pages::{Block, Page};
use vrnic::lab::Lab;

/// Follows `sh` where a block needs what a test lacks, such as a kernel tree or root.
const BY_HAND: &str = "by-hand";

#[test]
fn each_link_leads_to_a_file_and_its_heading() {
    for page in Page::all() {
        for link in page.links.iter().filter(|it| !it.starts_with("https:")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = match file {
                "" => page.path.clone(),
                _ => page.path.with_file_name(file),
            };
            let has_anchor = || {
                Page::read(path.clone())
                    .anchors
                    .iter()
                    .any(|it| it == anchor)
            };
            assert!(
                path.exists() && (anchor.is_empty() || has_anchor()),
                "{:?} has {link}",
                page.path
            );
        }
    }
}

#[test]
fn each_lab_and_fault_file_loads() {
    let blocks = Page::all().into_iter().flat_map(|page| page.blocks);
    let files: Vec<_> = blocks.filter(|it| it.language == "yaml").collect();
    assert!(!files.is_empty());
    for Block { text, .. } in files {
        let (has_rules, path) = (text.contains("rules:"), Path::new("block"));
        let load = || {
            let mut lab = Lab::parse(if has_rules { "" } else { &text }, path)?;
            lab.choose_guests(&[], None)?;
            lab.choose_timing(None, None)?;
            lab.add_faults(if has_rules { &text } else { "" }, path)
        };
        load().expect(&text);
    }
}

#[test]
fn each_command_has_options_that_exist() {
    let blocks = Page::all().into_iter().flat_map(|page| page.blocks);
    let scripts = blocks.filter(|it| it.language == "sh").map(|it| it.text);
    let lines = String::from_iter(scripts).replace("\\\n", "");
    let commands: Vec<_> = lines
        .lines()
        .filter(|it| it.starts_with("vrnic "))
        .collect();
    assert!(!commands.is_empty());
    for line in commands {
        let words = shlex::split(line).unwrap().into_iter();
        let words = words.take_while(|word| !word.starts_with(['>', '&']));
        // A value may name a file of the reader's.
        if let Err(error) = vrnic::cli::command().try_get_matches_from(words) {
            assert_eq!(error.kind(), ErrorKind::ValueValidation, "{line}\n{error}");
        }
    }
}

/// Runs a page's blocks in order, in a folder with the examples and the files that the page names.
fn follow(page: &str) {
    let (page, folder) = (Page::read(repository(page)), tempfile::tempdir().unwrap());
    for shipped in ["examples", "qemu-configs"] {
        std::os::unix::fs::symlink(repository(shipped), folder.path().join(shipped)).unwrap();
    }
    write_script(&folder.path().join("test.sh"), "ibv_devinfo");
    let programs = Path::new(env!("CARGO_BIN_EXE_vrnic")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), env::var("PATH").unwrap());
    for Block {
        language,
        label,
        text,
    } in page.blocks
    {
        if language == "yaml" && !label.is_empty() {
            fs::write(folder.path().join(label), text).unwrap();
        } else if language == "sh" && label != BY_HAND {
            let mut shell = Command::new("bash");
            shell
                .args(["-exo", "pipefail", "-c", &text])
                .env("PATH", &path);
            ends_with(shell.current_dir(&folder).stdin(Stdio::null()), 0);
        }
    }
}

macro_rules! pages {
    ($($test:ident: $page:literal,)*) => {
        mod slow {$(
            #[test]
            fn $test() {
                super::follow($page);
            }
        )*}

        #[test]
        fn each_page_with_commands_is_followed() {
            let runs = |it: &Block| it.language == "sh" && it.label != BY_HAND;
            let mut pages = Page::all();
            pages.retain(|page| page.blocks.iter().any(runs));
            assert_eq!(Vec::from_iter(pages.into_iter().map(|it| it.path)), [$(repository($page)),*]);
        }
    };
}

pages! {
    readme: "README.md",
    faults: "docs/faults.md",
    hns: "docs/hns.md",
    infiniband: "docs/infiniband.md",
    inspecting: "docs/inspecting.md",
    own_driver: "docs/own-driver.md",
    own_qemu: "docs/own-qemu.md",
    running: "docs/running.md",
    timing: "docs/timing.md",
    x722: "docs/x722.md",
}
