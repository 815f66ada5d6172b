//! What goes wrong on a host gives a clear message and no false pass, and leaves what was written readable.

pub mod common;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Output, Stdio};

use common::served::Lab;
use common::{Run, eventually, stdout_of, vrnic, write_script};
use tempfile::tempdir;

#[test]
fn a_killed_build_stops_and_the_next_one_clears_it_away() {
    let (cache, tools) = (tempdir().unwrap(), tempdir().unwrap());
    let slow_download = r#"echo "step: process $$"; touch half-made; exec sleep 600"#;
    write_script(&tools.path().join("mmdebstrap"), slow_download);
    let image = |action| {
        let mut command = vrnic();
        command.args(["image", action]).env_remove("VRNIC_QEMU");
        command.env("VRNIC_CACHE", cache.path());
        command.env(
            "PATH",
            format!("{}:{}", tools.path().display(), env!("PATH")),
        );
        command
    };
    for _ in 0..2 {
        let mut build = image("build").stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(build.stderr.take().unwrap()).lines();
        let download = lines.find_map(|line| Some(line.ok()?.split_once("process ")?.1.to_owned()));
        build.kill().unwrap();
        build.wait().unwrap();
        // A process that has ended and has not been reaped has no command line.
        let path = format!("/proc/{}/cmdline", download.unwrap());
        eventually("the download stops", || {
            fs::read(&path).unwrap_or_default().is_empty()
        });
        assert!(stdout_of(&mut image("list")).starts_with("qemu: not built\n"));
        assert_eq!(
            fs::read_dir(cache.path().join("building/qemu"))
                .unwrap()
                .count(),
            1
        );
    }
}

mod slow {
    use super::*;

    /// Carries out a run with a disk of `size` at `$disk`, and then `afterwards`, which can still see it.
    fn with_small_disk(run: &Run, size: &str, disk: &Path, afterwards: &str) -> Output {
        let script = format!(
            r#"mkdir -p "$disk"; mount -t tmpfs -o size={size} none "$disk"; "$@"; status=$?; {afterwards}; exit $status"#
        );
        let process = run.process();
        let mut shell = Command::new("unshare");
        shell.args(["--map-root-user", "--mount", "sh", "-c", &script, "sh"]);
        shell.arg(process.get_program()).args(process.get_args());
        let variables = process
            .get_envs()
            .map(|(name, value)| (name, value.unwrap()));
        shell.envs(variables).env("disk", disk).output().unwrap()
    }

    #[test]
    fn a_full_disk_under_a_guest_is_no_bug_of_its_kernel() {
        let disk = tempdir().unwrap();
        let run = Run::on("soft-roce").variable("TMPDIR", disk.path());
        let run = run.script("dd if=/dev/zero of=/large bs=1M count=100 conv=fsync");
        let output = with_small_disk(&run, "30M", disk.path(), ":");
        (run.outcome(output).expect("lab-error", 125)).because("No space left");
    }

    #[test]
    fn a_full_disk_under_the_evidence_is_no_pass() {
        let run = Run::on("connectx5").flag("--trace").script("true");
        let keep = r#"cp -r "$disk" "$disk.kept"; umount "$disk"; cp -rT "$disk.kept" "$disk""#;
        let output = with_small_disk(&run, "300K", &run.out(), keep);
        let outcome = run.outcome(output).expect("incomplete", 125);
        assert!(outcome.stderr.contains("trace.jsonl: No space left"));
        assert!(outcome.stderr.contains("vrnic: lab-error"));
        assert!(outcome.read("junit.xml").contains(r#"errors="1""#));
        assert!(stdout_of(vrnic().arg("trace").arg(outcome.file(""))).contains("ENABLE_HCA"));
    }

    #[test]
    fn a_killed_server_leaves_readable_evidence_that_says_incomplete() {
        let mut lab = Lab::serve(&["tavor".into(), "tavor".into()], &["--trace", "--pcap"]);
        let _pair = lab.boot_steady_pair("1000");
        lab.server.child.kill().unwrap();
        lab.server.child.wait().unwrap();
        assert_eq!(lab.report()["verdict"], "incomplete");
        let out = lab.out.path();
        assert!(stdout_of(vrnic().arg("trace").arg(out)).contains("RDMA_WRITE"));
        let mut tshark = Command::new("tshark");
        tshark
            .args(["-c", "100", "-r"])
            .arg(out.join("wire.pcapng"));
        assert!(stdout_of(&mut tshark).contains("InfiniBand"));
        let mut ctl = vrnic();
        let said = common::ends_with(ctl.args(["ctl", "qps"]).env("TMPDIR", out), 2);
        assert!(said.contains("no lab"), "{said}");
    }

    /// Both have the same addresses, and each must reach only its own peer.
    #[test]
    fn two_labs_at_once_keep_apart() {
        let runs = ["left", "right"].map(|word| {
            Run::on("connectx5").flag("--pair").script(&format!(
                r#"if (($#)); then until echo {word} >/dev/tcp/$1/5000; do sleep 0.1; done; rping -c -a $1 -C 50 -V
                else rping -s -C 50 -V & until rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done
                [[ $(busybox nc -l -p 5000 </dev/null) == {word} ]]; wait $!; fi"#
            ))
        });
        std::thread::scope(|scope| {
            for run in runs {
                scope.spawn(|| run.passes());
            }
        });
    }
}
