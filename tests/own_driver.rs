//! What a driver's developer does: boots their own code, sweeps it, and stops it for a debugger.

pub mod common;

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use common::{Run, vrnic};
use serde_json::Value;
use tempfile::TempDir;

#[test]
fn a_tree_that_does_not_build_proves_nothing() {
    let tree = TempDir::with_prefix("a tree ").unwrap();
    fs::write(tree.path().join(".config"), "CONFIG_X86_64=y\n").unwrap();
    fs::write(
        tree.path().join("Makefile"),
        "all:\n\t@echo no such field; false\n",
    )
    .unwrap();
    let run = Run::on("connectx5").option("--kernel", tree.path());
    let outcome = run.command(["true"]).finish().expect("no-boot", 125);
    assert!(
        outcome
            .because("did not build")
            .stderr
            .contains("no such field")
    );
}

#[test]
fn what_cannot_be_booted_or_swept_is_refused_at_once() {
    for (arguments, cause) in [
        ("run --kernel ./src -- true", "has no .config"),
        ("run --kernel ./README.md -- true", "neither a build tree"),
        ("run --kernel ./absent -- true", "cannot read the kernel"),
        ("run --module README.md -- true", "not an uncompressed .ko"),
        (
            "run --rdma-core src -- true",
            "not a source tree of rdma-core",
        ),
        (
            "run --package a;b -- true",
            "not the name of a Debian package",
        ),
        ("run --timing lockstep --accel kvm -- true", "KVM cannot"),
        ("sweep -- true", "--out"),
        ("sweep --out /absent --seeds 2 -- true", "--faults"),
        (
            "sweep --out /absent --faults examples/faults/mlx5-crash.yaml --delays 1 -- true",
            "no rule has a `wait` or a `delay`",
        ),
    ] {
        let output = vrnic().args(arguments.split(' ')).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{arguments}: {said}");
        assert!(said.contains(cause), "{arguments}: {said}");
    }
}

mod slow {
    use super::*;

    #[test]
    fn a_changed_module_takes_the_place_of_the_stock_one() {
        let folder = TempDir::new().unwrap();
        let run = Run::on("soft-roce").option("--share", folder.path());
        run.script("cp $(modinfo -n rdma_rxe) .").passes();
        let module = folder.path().join("rdma_rxe.ko");
        let mut bytes = fs::read(&module).unwrap();
        let message = memchr::memmem::find(&bytes, b"rdma_rxe: loaded").unwrap();
        bytes[message + 10..][..6].copy_from_slice(b"edited");
        // Without its last byte it has no signature, rather than a wrong one.
        bytes.pop();
        fs::write(&module, bytes).unwrap();

        let run = Run::on("soft-roce").option("--module", &module);
        let outcome = run.command(["true"]).passes();
        assert!(outcome.console(0).contains("rdma_rxe: edited"));
        let run = Run::on("soft-roce")
            .option("--module", &module)
            .kernel("latest");
        let outcome = run.command(["true"]).finish();
        outcome
            .expect("no-boot", 125)
            .because("is built for Linux 6.12");
    }

    #[test]
    fn a_guest_gets_its_packages_arguments_memory_and_iommu() {
        let script = "jq --version; grep -w loglevel=7 /proc/cmdline
            awk '/MemTotal/ { exit $2 < 1500000 }' /proc/meminfo
            grep DMA /sys/class/infiniband/*/device/iommu_group/type";
        (Run::on("connectx5")
            .flag("--iommu")
            .option("--package", "jq"))
        .option("--append", "loglevel=7")
        .option("--memory", "2048")
        .script(script)
        .passes();
    }

    #[test]
    fn a_guest_has_several_cards_that_reach_each_other() {
        let script = r#"[[ $VRNIC_DEV$VRNIC_DEV_1$VRNIC_ADDR_1 == mlx5_0mlx5_1192.0.2.2 ]]
            ibv_rc_pingpong -d $VRNIC_DEV_1 -g $VRNIC_GID_1 -c & sleep 3
            ibv_rc_pingpong -d $VRNIC_DEV_2 -g $VRNIC_GID_2 -c localhost && wait $!"#;
        let report = Run::on("connectx5+connectx5+bcm57508")
            .script(script)
            .passes()
            .report;
        let guest = &report["guests"][0];
        assert_eq!(guest["counters"]["rdma_bytes"], 0);
        for card in 0..2 {
            let sent = &guest["more_cards"][card]["counters"]["sent_bytes"];
            assert!(sent.as_u64() > Some(4_000_000), "{guest:#}");
        }
    }

    /// The guest fakes a warning whenever it cannot have a PD.
    #[test]
    fn a_sweep_groups_its_results_resumes_and_leaves_a_reproducer() {
        let script = r#"vrnic-mark go
            python3 -c 'import pyverbs.pd as p, pyverbs.device as d; p.PD(d.Context(name="mlx5_0"))' ||
              for line in "WARNING: it's $$" ' unwind+0x1/0x2'; do echo "$line" >/dev/kmsg; done"#;
        let out = TempDir::with_prefix("a sweep ").unwrap();
        let sweep = |script| {
            let options = "sweep --after go --only alloc_pd,dealloc_pd --out".split(' ');
            let mut sweep = vrnic();
            sweep.args(options).arg(out.path());
            let output = sweep.args(["--", "bash", "-c", script]).output().unwrap();
            (
                output.status.code(),
                String::from_utf8(output.stderr).unwrap(),
            )
        };
        let (status, said) = sweep(script);
        assert_eq!(status, Some(1), "{said}");
        let summary = fs::read(out.path().join("sweep.json")).unwrap();
        let summary: Value = serde_json::from_slice(&summary).unwrap();
        let is_ours = |group: &&Value| group["stack"][0] == "unwind";
        let group = summary["groups"].as_array().unwrap().iter().find(is_ours);
        let group = group.unwrap_or_else(|| panic!("{summary:#}"));
        assert_eq!(group["runs"], serde_json::json!(["fail-ALLOC_PD-1"]));

        assert!(sweep(script).1.contains("0 of 2 runs are still to do"));
        assert_eq!(sweep("true").0, Some(2));

        let programs = Path::new(env!("CARGO_BIN_EXE_vrnic")).parent().unwrap();
        let path = format!("{}:{}", programs.display(), env::var("PATH").unwrap());
        let reproducer = out.path().join(group["reproducer"].as_str().unwrap());
        let mut reproducer = Command::new(reproducer);
        reproducer
            .env("PATH", path)
            .arg("--out")
            .arg(out.path().join("again"));
        let said = String::from_utf8(reproducer.output().unwrap().stderr).unwrap();
        assert!(said.contains("vrnic: guest-bug"), "{said}");
    }

    #[test]
    fn a_rule_stops_the_guest_and_the_clocks_until_the_debugger_goes_on() {
        let run = Run::on("connectx5")
            .faults(
                "rules: [{name: no-pd, after: go, when: {command: ALLOC_PD}, nth: 1, then: fail}]",
            )
            .flag("--gdb")
            .flag("--trace")
            .option("--timeout", "4")
            .script("vrnic-mark go; ! ibv_rc_pingpong");
        let mut process = run.process();
        let mut process = process.stderr(Stdio::piped()).spawn().unwrap();
        let mut said = BufReader::new(process.stderr.take().unwrap()).lines();
        let socket = said.find_map(|line| {
            let line = line.unwrap();
            Some(
                line.split_once("target remote ")?
                    .1
                    .trim_end_matches('\'')
                    .to_owned(),
            )
        });

        // Longer than COMMAND may take.
        thread::sleep(Duration::from_secs(6));
        assert_eq!(fs::read(run.out().join("output-0.log")).unwrap(), b"");
        let mut stub = UnixStream::connect(socket.unwrap()).unwrap();
        stub.write_all(b"+$c#63").unwrap();
        stub.read_to_end(&mut Vec::new()).ok();

        let outcome = run.outcome(process.wait_with_output().unwrap());
        let outcome = outcome.expect("pass", 0);
        assert!(outcome.output(0).contains("Couldn't allocate PD"));
        let trace = outcome.read("trace.jsonl");
        let seconds = |part| {
            let line = trace.lines().find(|line| line.contains(part)).unwrap();
            serde_json::from_str::<Value>(line).unwrap()["nanoseconds"]
                .as_f64()
                .unwrap()
                / 1e9
        };
        assert!(seconds(r#""name":"release""#) - seconds(r#""kind":"rule""#) < 3.0);
    }
}
