//! Defects of stock drivers and providers, which the cards' pages describe. Each test fails once its
//! defect is mended.

pub mod common;

/// Only `./dev test --full` runs these.
mod slow {
    use super::common::{Run, matrix, repository};

    fn on_bcm57414() -> Run {
        Run::on("bcm57414")
            .kernel(&matrix::kernel())
            .share("tests/guest")
    }

    #[test]
    fn bnxt_re_overruns_its_buffers_when_qp1_wraps() {
        let run = on_bcm57414()
            .option("--timeout", "60")
            .command(["./bnxt-qp1-wrap.sh"]);
        let outcome = run.finish();
        assert!(
            outcome
                .stderr
                .contains("a QP1 header at offset 11094 of a buffer of 11094 bytes")
        );
        outcome.expect("guest-bug", 1);
    }

    /// What follows depends on the freed memory, so only the driver's first use of it counts.
    #[test]
    fn x722_driver_follows_a_late_event_to_its_freed_cq() {
        let script = "rping -s & sleep 1; timeout 3 rping -c -a $VRNIC_ADDR; kill $!; sleep 3";
        let outcome = Run::on("x722")
            .kernel(&matrix::kernel())
            .option(
                "--faults",
                repository("examples/faults/x722-late-completion-event.yaml"),
            )
            .option("--timeout", "20")
            .flag("--trace")
            .script(&format!("vrnic-mark go; {script}"))
            .finish();
        let trace = outcome.read("trace.jsonl");
        let (_, after) = trace.split_once(r#""name":"release""#).unwrap();
        let is_answer = |line: &str| line.contains("PFPE_CQACK") && line.contains(r#""value":3}"#);
        assert_eq!(after.lines().any(is_answer), matrix::kernel() != "latest");
    }

    #[test]
    fn hns_reset_waits_for_an_ending_process_on_the_latest_kernel() {
        let faults = repository("examples/faults/hns-reset-with-objects.yaml");
        let outcome = Run::on("hip09")
            .kernel(&matrix::kernel())
            .share("tests/guest")
            .option("--faults", faults)
            .option("--append", "sysctl.kernel.hung_task_timeout_secs=20")
            .option("--timeout", "200")
            .command(["./provoke.py", "objects", "2000", "go"])
            .finish();
        if matrix::kernel() == "latest" {
            let console = outcome.expect("guest-bug", 1).read("console-0.log");
            assert!(console.contains("rdma_user_mmap_disassociate"));
        } else {
            outcome.expect("pass", 0);
        }
    }

    #[test]
    fn bnxt_provider_makes_no_qp_on_the_latest_kernel() {
        let script = "timeout 5 ibv_rc_pingpong || true";
        let output = on_bcm57414().script(script).passes().output(0);
        assert_eq!(
            output.contains("Couldn't create QP"),
            matrix::kernel() == "latest"
        );
    }

    #[test]
    fn bnxt_provider_crashes_on_a_failed_qp_with_an_srq_and_loses_a_batch() {
        let script = "./bnxt-defects.py srq-flush || echo status $?; for n in 1 2; do ./bnxt-defects.py batch $n; done";
        let output = on_bcm57414().script(script).passes().output(0);
        assert!(output.contains("status 139") && output.contains("landed: A-\nlanded: --"));
    }
}
