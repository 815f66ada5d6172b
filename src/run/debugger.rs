//! `--gdb`: stops the guests and the lab when a rule fires, and lets them go on with the debugger.

use std::path::{Path, PathBuf};

use super::vm::Vm;
use crate::host::say;
use crate::image::Images;
use crate::qemu::Arguments;
use crate::server::Server;

#[derive(Default)]
pub struct Debugger {
    /// For each guest.
    gdb_commands: Vec<Arguments>,
    /// The guest whose rule fired last. The lab and the others stop and go with it.
    followed: Option<usize>,
}

impl Debugger {
    /// Gives the next guest a socket for gdb.
    pub fn add(&mut self, qemu: &mut Arguments, images: &Images, folder: &Path) {
        let stub = folder.join(format!("gdb-{}", self.gdb_commands.len()));
        qemu.listen("gdb", &stub).add("-gdb", "chardev:gdb");

        let symbols: Option<PathBuf> = images.kernel.build_tree().map(|tree| tree.join("vmlinux"));
        let mut gdb_command = Arguments(vec!["gdb".into()]);
        gdb_command
            .0
            .extend(symbols.map(|it| it.display().to_string()));
        gdb_command.add("-ex", format!("target remote {}", stub.display()));
        self.gdb_commands.push(gdb_command);
    }

    /// The lab has stopped itself.
    pub fn on_rule(&mut self, node: usize, rule: &str, vms: &[Vm]) {
        self.followed = Some(node);
        vms.iter().for_each(|vm| vm.set_running(false));
        say(format!(
            "rule {rule} has fired, and guest {node} waits for: {}",
            self.gdb_commands[node]
        ));
    }

    /// A guest has stopped, or goes on.
    pub fn follow(&self, node: usize, runs: bool, server: &Server, vms: &[Vm]) {
        if self.followed == Some(node) {
            server.set_running(runs);
            for (_, vm) in vms.iter().enumerate().filter(|it| it.0 != node) {
                vm.set_running(runs);
            }
        }
    }
}
