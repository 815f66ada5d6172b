//! What only mlx5 can do, and programs that drive it in their own way.

pub mod common;

use common::{Outcome, Run, matrix};
use serde_json::Value;

fn depth(model: &str, action: &str) -> Run {
    let run = Run::on(model).kernel(&matrix::kernel());
    let run = run.share("tests/guest");
    run.command(["./mlx5-depth.py", action])
}

fn trace(outcome: &Outcome) -> Vec<Value> {
    let lines = outcome.read("trace.jsonl");
    let steps = lines.lines().map(serde_json::from_str);
    steps.collect::<Result<_, _>>().unwrap()
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn assert_traced(outcome: &Outcome, steps: &[(&str, &str)]) {
    let trace = trace(outcome);
    for &(kind, name) in steps {
        let is_it = |step: &Value| step["kind"] == kind && step["name"] == name;
        assert!(trace.iter().any(is_it), "no {kind} {name}");
    }
}

/// The run passes with a rule on each of these steps, and its trace has them.
fn reaches(run: Run, steps: &[(&str, &str)]) {
    let rule = |&(kind, name): &(&str, &str)| {
        // A completion that waits would be overtaken.
        let action = if kind == "completion" {
            "set: {timestamp: 1}"
        } else {
            "delay: 0"
        };
        format!("- {{name: {name}, when: {{{kind}: {name}}}, nth: 1, then: {{{action}}}}}\n")
    };
    let rules = format!("rules:\n{}", steps.iter().map(rule).collect::<String>());
    assert_traced(&run.faults(&rules).flag("--trace").passes(), steps);
}

fn applications(guests: usize) -> Run {
    const PACKAGES: &str = "ucx-utils,openmpi-bin,python3-mpi4py,nfs-kernel-server,dpdk-dev";
    let run = Run::on("connectx5").kernel(&matrix::kernel());
    run.guests(guests).option("--package", PACKAGES)
}

mod slow {
    use super::*;

    #[test]
    fn dropped_pages_come_back_under_traffic() {
        let rules = "rules: [{name: late, when: {event: PAGE_FAULT}, then: {delay: 0.005}}]";
        let run = depth("connectx5", "pages-dropped").faults(rules);
        assert_traced(&run.flag("--trace").passes(), &[("event", "PAGE_FAULT")]);
    }

    #[test]
    fn a_corrupted_block_is_reported_with_its_offset() {
        let steps = [("request", "SET_PSV"), ("completion", "SIG_ERR")];
        reaches(depth("connectx5", "bad-blocks"), &steps);
    }

    #[test]
    fn a_connection_migrates_to_its_alternate_path() {
        let steps = [("event", "PATH_MIG"), ("event", "PATH_MIG_FAILED")];
        reaches(depth("connectx5-ib", "path-migration"), &steps);
    }

    #[test]
    fn wrong_keys_are_counted() {
        depth("connectx5-ib", "wrong-keys").passes();
    }

    #[test]
    fn tags_match_in_step_with_software() {
        let steps = [
            ("command", "CREATE_XRQ"),
            ("request", "TAG_MATCHING"),
            ("request", "RDMA_READ"),
            ("completion", "NO_PACKET"),
        ];
        reaches(depth("connectx5-ib", "tags"), &steps);
    }

    #[test]
    fn a_paced_queue_keeps_to_its_rate() {
        let steps = [("command", "SET_PP_RATE_LIMIT")];
        reaches(depth("connectx5", "pacing"), &steps);
    }

    #[test]
    fn moderation_holds_events_back() {
        let run = Run::on("connectx5").kernel(&matrix::kernel());
        run.guests(2).checks("applications.sh moderation");
    }

    #[test]
    fn blueflame_copies_carry_requests() {
        let run = Run::on("connectx5").kernel(&matrix::kernel());
        // The driver's own test of BlueFlame comes with the first program.
        let script = "ibv_devinfo; vrnic-mark go; ibv_rc_pingpong -g $VRNIC_GID -c -s 64 \"$@\"";
        let run = run.lab("direct_wqe: true").flag("--pair").flag("--trace");
        let trace = trace(&run.script(script).passes());
        let later = trace.iter().skip_while(|step| step["name"] != "go");
        let doorbells = later.filter(|step| step["name"] == "SEND_DOORBELL");
        let ends_copy = |step: &&Value| number(&step["fields"]["offset"]) % 0x100 == 0x38;
        assert!(doorbells.filter(ends_copy).count() >= 1000);
    }

    #[test]
    fn rules_reach_what_the_suite_uses() {
        let tests = "test_dc_send test_devx_rc test_dm_remote_traffic test_mkey_interleaved_new \
                     test_mkey_sig_pipelining_bad test_rss_traffic test_eth_spec_flow";
        let steps = [
            ("command", "CREATE_DCT"),
            ("command", "CREATE_UMEM"),
            ("command", "ALLOC_MEMIC"),
            ("write", "MEMIC"),
            ("command", "CREATE_RQT"),
            ("command", "SET_FLOW_TABLE_ENTRY"),
            ("request", "UMR"),
            ("request", "NOP"),
            ("event", "SQ_DRAINED"),
            ("event", "DCT_DRAINED"),
        ];
        let run = Run::on("connectx5").kernel(&matrix::kernel());
        let script =
            format!("./run_suite.py {tests} | tee /tmp/log; ! grep -E 'fail|crash' /tmp/log");
        reaches(run.share("tests/rdma_core").script(&script), &steps);
    }

    #[test]
    fn ucx_runs_over_rc_dc_and_ud() {
        let rules = "rules: [{name: lossy, when: {packet: rdma}, every: 97, then: drop}]";
        applications(2).faults(rules).checks("applications.sh ucx");
    }

    #[test]
    fn four_mpi_ranks_agree() {
        let rules = "rules: [{name: late, when: {request: [ATOMIC_MASKED_CS, ATOMIC_MASKED_FA]}, then: {delay: 0.005}}]";
        applications(4).faults(rules).checks("applications.sh mpi");
    }

    #[test]
    fn nfs_copies_files() {
        applications(2).checks("applications.sh nfs");
    }

    #[test]
    fn dpdk_forwards_frames() {
        applications(2).checks("applications.sh dpdk");
    }
}
