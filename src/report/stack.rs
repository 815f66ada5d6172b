//! The stack traces in a guest's console.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::run::kernel_log::{self, Sign};

const MOST_STACKS: usize = 16;
const MOST_FRAMES: usize = 64;

#[derive(Debug, Serialize, Deserialize)]
pub struct Stack {
    pub node: usize,
    /// The first line of the kernel's complaint.
    pub title: String,
    pub frames: Vec<Frame>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub function: String,
    pub offset: u64,
    pub module: Option<String>,
    /// Files and lines, innermost first, if the kernel's tree has debugging information.
    pub source: Vec<String>,
    /// It is where the processor was, and not where a call returns to.
    #[serde(skip)]
    is_exact: bool,
}

impl Frame {
    /// Frames that the kernel doubts start with `?`, and are no frames here.
    fn parse(message: &str) -> Option<Self> {
        let exact = ["RIP: 0010:", "pc : "].map(|start| message.strip_prefix(start));
        let exact = exact.into_iter().flatten().next();
        let (function, rest) = exact.unwrap_or(message).split_once("+0x")?;
        let (offset, rest) = rest.split_once("/0x")?;
        let module = rest.split_once(" [").map(|(_, module)| module);
        let module = module.and_then(|module| module.split([']', ' ']).next());
        let is_name = |name: &str| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.".contains(c);
            !name.is_empty() && name.chars().all(is_plain)
        };
        (is_name(function) && module.is_none_or(is_name)).then_some(Self {
            function: function.into(),
            offset: u64::from_str_radix(offset, 16).ok()?,
            module: module.map(String::from),
            source: Vec::new(),
            is_exact: exact.is_some(),
        })
    }

    fn symbolise(&mut self, tree: &Path, modules: &[PathBuf]) -> Option<()> {
        let object = match &self.module {
            None => Path::new("vmlinux"),
            Some(name) => modules.iter().find(|path| {
                let stem = path.file_stem().unwrap_or_default().to_string_lossy();
                stem.replace('-', "_") == *name
            })?,
        };
        let offset = self.offset.saturating_sub((!self.is_exact).into());
        let output = Command::new("addr2line")
            .args(["--inlines", "--exe"])
            .arg(tree.join(object))
            .arg(format!("{}+{offset:#x}", self.function))
            .output()
            .ok()?;
        let prefix = format!("{}/", tree.display());
        let lines = String::from_utf8_lossy_owned(output.stdout);
        let known = lines.lines().filter(|line| !line.contains("??"));
        self.source = known
            .filter_map(|line| line.split(" (discriminator").next())
            .map(|line| line.trim_prefix(&prefix).trim_prefix("./").into())
            .collect();
        Some(())
    }
}

/// The first stack of each complaint, whatever sections follow it.
pub fn read(node: usize, console: &str) -> Vec<Stack> {
    let (mut stacks, mut is_open) = (Vec::<Stack>::new(), false);
    for line in console.lines() {
        let Some(message) = kernel_log::after_timestamp(line).map(str::trim) else {
            continue;
        };
        let is_complaint = kernel_log::classify(line)
            .is_some_and(|(sign, _)| matches!(sign, Sign::Warning | Sign::Oops | Sign::Panic));
        let is_full = stacks.len() == MOST_STACKS;
        let current = stacks.last_mut().filter(|_| is_open);
        match current {
            // An oops announces itself in several lines.
            Some(stack) if is_complaint && stack.frames.is_empty() => {}
            _ if is_complaint && is_full => break,
            _ if is_complaint => {
                let (title, frames) = (message.into(), Vec::new());
                stacks.push(Stack {
                    node,
                    title,
                    frames,
                });
                is_open = true;
            }
            Some(stack) => {
                stack.frames.extend(Frame::parse(message));
                let is_end = message == "</TASK>" || message.starts_with("---[ end trace");
                is_open = !is_end && stack.frames.len() < MOST_FRAMES;
            }
            None => {}
        }
    }
    stacks.retain(|stack| !stack.frames.is_empty());
    stacks
}

/// Gives each frame its lines in a kernel's build tree, as far as binutils can tell them.
pub fn symbolise(stacks: &mut [Stack], tree: &Path) {
    let order = fs::read_to_string(tree.join("modules.order")).unwrap_or_default();
    let modules = order.lines().map(|it| Path::new(it).with_extension("ko"));
    let modules: Vec<_> = modules.collect();
    for frame in stacks.iter_mut().flat_map(|stack| &mut stack.frames) {
        frame.symbolise(tree, &modules);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_has_the_sure_frames_of_its_first_section() {
        let console = [
            "early+0x1/0x2",
            "BUG: kernel NULL pointer dereference, address: 0",
            "Oops: 0002 [#1] SMP",
            "RIP: 0010:poll.cold+0x1a/0x80 [irdma]",
            " ? stale+0x1/0x2",
            " caller+0x30/0x40",
            " --help+0x1/0x2",
            " </TASK>",
            " allocator+0x1/0x2",
            "WARNING: with no stack",
        ];
        let console = console.map(|line| format!("[    1.000000] {line}\r\n"));
        let [stack] = &read(3, &console.concat())[..] else {
            panic!("there is one stack");
        };
        assert!(stack.title.starts_with("BUG: kernel NULL"));
        let frames = stack.frames.iter();
        let frames = frames.map(|it| (&*it.function, it.offset, it.module.as_deref()));
        assert!(frames.eq([("poll.cold", 0x1a, Some("irdma")), ("caller", 0x30, None)]));
    }
}
