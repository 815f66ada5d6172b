//! vrnic among other tools: launchers, other labs, and machines with no network.

pub mod common;

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use common::{Run, ends_with, repository, vrnic};
use rustix::process::{Pid, Signal, getegid, kill_process};
use tempfile::{TempDir, tempdir};

/// Returns the server, and the line that it has printed for guest 0.
fn serve(scratch: &Path, options: &[&str]) -> (Child, String) {
    let mut serve = vrnic();
    serve.arg("serve").args(options).env("TMPDIR", scratch);
    let mut server = serve.stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(server.stdout.as_mut().unwrap())
        .lines()
        .next();
    (server, line.unwrap().unwrap())
}

fn stop(mut server: Child, signal: Signal) {
    kill_process(Pid::from_child(&server), signal).unwrap();
    server.wait().unwrap();
}

#[test]
fn a_served_lab_keeps_its_sockets_even_after_it_is_killed() {
    let scratch = tempdir().unwrap();
    let (first, line) = serve(scratch.path(), &[]);
    let (second, other_line) = serve(scratch.path(), &[]);
    assert_ne!(line, other_line);
    stop(second, Signal::TERM);
    let mut rival = vrnic();
    rival
        .args(["serve", "--name", "0"])
        .env("TMPDIR", scratch.path());
    assert!(ends_with(&mut rival, 2).contains("another vrnic"));

    stop(first, Signal::KILL);
    let (heir, same_line) = serve(scratch.path(), &[]);
    assert_eq!(line, same_line);
    stop(heir, Signal::TERM);
}

#[test]
fn a_group_reaches_the_cards_but_not_the_controls() {
    let scratch = TempDir::with_prefix("<'&\"").unwrap();
    let group = nix::unistd::Group::from_gid(getegid().as_raw().into());
    let group = group.unwrap().unwrap().name;
    let (server, xml) = serve(
        scratch.path(),
        &["--libvirt", "--accel=tcg", "--socket-group", &group],
    );
    let mut folders = fs::read_dir(&scratch)
        .unwrap()
        .flatten()
        .map(|it| it.path());
    let folder = folders.find(|it| it.join("nic0.sock").exists()).unwrap();
    let modes = ["", "nic0.sock", "control.sock"]
        .map(|it| folder.join(it).metadata().unwrap().mode() & 0o777);
    stop(server, Signal::TERM);
    assert_eq!(modes, [0o710, 0o660, 0o600]);
    assert!(
        xml.starts_with("<domain") && xml.contains("&lt;'&amp;\\&quot;"),
        "{xml}"
    );
}

#[test]
fn what_cannot_be_wrapped_linked_or_imported_is_named() {
    let scratch = tempdir().unwrap();
    fs::write(scratch.path().join("tap.yaml"), "host_links: [tap: absent]").unwrap();
    fs::write(scratch.path().join("junk.tar"), "junk").unwrap();
    for (arguments, status, cause) in [
        ("wrap -- -M microvm", 2, "choose q35"),
        ("wrap --guests 2 -- -M q35", 2, "one guest"),
        ("wrap -- true", 2, "no QEMU version"),
        ("serve --name ../a", 2, "a lab's name"),
        ("serve --socket-group absent", 2, "no group `absent`"),
        ("serve tap.yaml --out out", 125, "the TAP `absent`"),
        ("image import junk.tar", 125, "cannot import junk.tar"),
        ("image export a.tar", 125, "the cache is empty"),
    ] {
        let mut command = vrnic();
        command.args(arguments.split(' ')).current_dir(&scratch);
        let said = ends_with(command.env("VRNIC_CACHE", "cache"), status);
        assert!(said.contains(cause), "{arguments}: {said}");
    }
}

mod slow {
    use super::*;

    #[test]
    fn the_package_has_the_program_its_man_pages_and_completions() {
        let scratch = tempdir().unwrap();
        let mut pack = Command::new(repository("packaging/deb.sh"));
        let packed = pack
            .arg(env!("CARGO_BIN_EXE_vrnic"))
            .arg(scratch.path())
            .output()
            .unwrap();
        let package = String::from_utf8(packed.stdout).unwrap();
        let listed = Command::new("dpkg-deb")
            .args(["--contents", package.trim()])
            .output();
        let listed = String::from_utf8(listed.unwrap().stdout).unwrap();
        for file in [
            "bin/vrnic",
            "man1/vrnic-wrap.1.gz",
            "completions/vrnic",
            "running.md",
        ] {
            assert!(listed.contains(file), "{file}: {listed}");
        }
    }

    /// The lab with the first address serves.
    const CHECKED_PING: &str = r#"if [[ $VRNIC_ADDR == 192.0.2.1 ]]; then rping -s -C 20 -S 60000 -V
        else until rping -c -a 192.0.2.1 -C 20 -S 60000 -V; do sleep 1; done; fi"#;

    fn joined(model: &str, first_address: u8, link: &str) -> Run {
        let lab = format!(
            "{{first_address: {first_address}, host_links: [{link}], mtu: 1500, least_rdma_bytes: 2400000}}"
        );
        Run::on(model)
            .lab(&lab)
            .option("--timeout", "120")
            .script(CHECKED_PING)
    }

    /// Runs the shell's `script` in a network of its own, with each run's command line as a variable.
    fn pass_in_namespace(script: &str, runs: [Run; 2]) {
        let mut shell = Command::new("unshare");
        shell.args([
            "--map-root-user",
            "--net",
            "--mount",
            "bash",
            "-euc",
            script,
        ]);
        for (run, name) in runs.iter().zip(["left", "right"]) {
            let process = run.process();
            let words = [process.get_program()]
                .into_iter()
                .chain(process.get_args());
            shell.env(
                name,
                shlex::try_join(words.map(|it| it.to_str().unwrap())).unwrap(),
            );
        }
        let output = shell.output().unwrap();
        for run in runs {
            run.outcome(output.clone()).expect("pass", 0);
        }
    }

    fn across_a_bridge(model: &str) {
        let script = r#"mount -t tmpfs none /run
            ip link add wire up type bridge
            for side in left right; do
              ip netns add $side
              ip link add $side up master wire type veth peer uplink netns $side
              ip -n $side -batch - <<<"tuntap add lab mode tap
                link add inside up type bridge
                link set lab up master inside
                link set uplink up master inside"
              ip netns exec $side bash -c "${!side}" &
            done
            wait"#;
        pass_in_namespace(
            script,
            [1, 101].map(|first| joined(model, first, "tap: lab")),
        );
    }

    #[test]
    fn roce_crosses_a_bridge_between_two_labs() {
        across_a_bridge("connectx5");
    }

    #[test]
    fn iwarp_crosses_a_bridge_between_two_labs() {
        across_a_bridge("x722");
    }

    #[test]
    fn two_labs_join_by_a_stream() {
        let script = r#"ip link set lo up; bash -c "$right" & bash -c "$left" && wait $!"#;
        let left = joined("connectx5", 1, "listen: '127.0.0.1:5000'");
        let right = joined("bcm57508", 2, "connect: '127.0.0.1:5000'");
        pass_in_namespace(script, [left, right]);
    }

    #[test]
    fn a_wrapped_qemu_gets_its_card_and_shared_memory() {
        let script = "rping -s -C 5 -V & sleep 2; rping -c -a $VRNIC_ADDR -C 5 -V && wait $!";
        let options = [
            "image",
            "command",
            "--device",
            "connectx5",
            "--",
            "sh",
            "-c",
            script,
        ];
        let line = vrnic().args(options).output().unwrap().stdout;
        let line = shlex::split(str::from_utf8(&line).unwrap()).unwrap();
        let output = vrnic().args(["wrap", "--"]).args(line).output().unwrap();
        let console = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.success() && console.contains("vrnic: exit status 0"),
            "{console}"
        );
    }

    #[test]
    fn nvme_runs_on_one_card_and_skipping_it_is_no_pass() {
        let run = || {
            Run::on("connectx5")
                .flag(repository("examples/nvme/lab.yaml"))
                .share("examples/nvme")
        };
        run().command(["./loopback.sh"]).passes();
        let skipped = run().command(["true"]).finish();
        skipped.expect("failed", 1).because("moved 0 bytes");
    }

    #[test]
    fn an_imported_cache_needs_neither_a_network_nor_apt() {
        let scratch = tempdir().unwrap();
        let [file, small, cache, programs] =
            ["a.tar", "small", "cache", "bin"].map(|it| scratch.path().join(it));
        fs::create_dir(&programs).unwrap();
        for program in ["tar", "setpriv", "nice"] {
            symlink(Path::new("/usr/bin").join(program), programs.join(program)).unwrap();
        }
        ends_with(
            vrnic().args(["image", "build"]).env("VRNIC_CACHE", &small),
            0,
        );
        ends_with(
            vrnic()
                .args(["image", "export"])
                .arg(&file)
                .env("VRNIC_CACHE", &small),
            0,
        );

        let offline = |arguments: &[&str]| {
            let mut command = Command::new("/usr/bin/unshare");
            command.args(["--map-root-user", "--net", env!("CARGO_BIN_EXE_vrnic")]);
            ends_with(
                command
                    .args(arguments)
                    .env("VRNIC_CACHE", &cache)
                    .env("PATH", &programs),
                0,
            )
        };
        offline(&["image", "import", file.to_str().unwrap()]);
        offline(&["doctor"]);
        offline(&["run", "--pair", "--", "ib_write_bw", "-n", "10"]);
    }
}
