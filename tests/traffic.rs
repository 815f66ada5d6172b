//! Stock drivers move data through a card. The scripts in tests/guest/ name each check.

pub mod common;

use common::{Run, matrix};

fn two_guests() -> Run {
    Run::in_matrix().guests(2)
}

fn with_peer(model: &str) -> Run {
    Run::on(&format!("{},{model}", matrix::model())).kernel(&matrix::kernel())
}

/// With one CPU, two processes that poll would wait out each other's time slices.
fn loopback() -> Run {
    let guest = format!("guests: [{{model: {}, vcpus: 2}}]", matrix::model());
    Run::in_lab(&guest).kernel(&matrix::kernel())
}

#[test]
fn ip_between_guests() {
    two_guests().checks("ip.sh");
}

#[test]
fn stock_tools_between_guests() {
    two_guests().checks("stock-tools.sh");
}

#[test]
fn stock_tools_in_loopback() {
    loopback().checks("stock-tools.sh");
}

#[test]
fn data_between_guests() {
    two_guests().checks("data.sh");
}

#[test]
fn data_in_loopback() {
    loopback().checks("data.sh");
}

mod slow {
    #[test]
    fn timed_traffic_when_paced() {
        let run = super::two_guests().option("--timing", "paced");
        run.checks("timed.sh");
    }

    #[test]
    fn timed_traffic_in_lockstep() {
        let run = super::two_guests().option("--timing", "lockstep");
        run.checks("timed.sh");
    }
}

mod with_ib_transport {
    #[test]
    fn errors_and_events() {
        super::Run::in_matrix().checks("errors.sh");
    }
}

mod with_ethernet {
    /// The peer's kernel verifies every checksum that the card fills in.
    #[test]
    fn ip_with_virtio_net() {
        super::with_peer("soft-roce")
            .lab("mtu: 1500")
            .checks("ip.sh");
    }
}

mod with_iwarp {
    use super::*;
    use common::capture::{assert_well_formed, mentions, values};

    #[test]
    fn errors_windows_and_many_connections() {
        two_guests().checks("iwarp.sh");
    }

    #[test]
    fn data_with_soft_iwarp() {
        with_peer("soft-iwarp").checks("unlike-peers.sh burst-{send,write,read} iwarp-bad-key");
    }

    #[test]
    fn tshark_decodes_what_the_card_and_soft_iwarp_send() {
        let outcome = with_peer("soft-iwarp")
            .flag("--pcap")
            .checks("iwarp-capture.sh");
        let capture = outcome.file("wire.pcapng");
        assert_well_formed(&capture);
        for sender in ["192.0.2.1", "192.0.2.2"] {
            // Writes, reads and their responses, sends, and Terminates.
            let opcodes = values(
                &capture,
                &format!("ip.src == {sender}"),
                "iwarp_rdma.opcode",
            );
            assert_eq!(opcodes, [0, 1, 2, 3, 7], "from {sender}");
        }
        assert!(mentions(&capture, "Good CRC32") > 50);
        assert_eq!(mentions(&capture, "Bad CRC32"), 0);
    }
}

mod with_fast_registration {
    #[test]
    fn a_file_system_on_nvme_survives_reconnects() {
        super::two_guests().checks("nvme.sh");
    }
}

mod with_hop_tables {
    /// A rule that never fires fails the run, so these prove that each depth was reached.
    #[test]
    fn requests_of_32_sges_and_regions_of_each_depth_carry_data() {
        let rule = |hops| {
            let filter = format!("{{mpt.pbl_hop_num: {hops}, mpt.rr_en: 1, mpt.lw_en: 0}}");
            format!(
                "{{name: hops-{hops}, when: {{command: CREATE_MPT}}, where: {filter}, then: {{delay: 0}}}}"
            )
        };
        let rules = format!("rules: [{}]", [0, 1, 2, 3].map(rule).join(", "));
        super::two_guests().faults(&rules).checks("limits.sh");
    }
}

mod with_direct_wqe {
    #[test]
    fn data_goes_by_direct_wqes() {
        // The offset is that of the last word of a request for QP1.
        let rules = "rules: [{name: direct, when: {write: QP_DOORBELL}, where: {offset: 0x10038}, nth: 1, then: {delay: 0}}]";
        super::two_guests()
            .lab("direct_wqe: true")
            .faults(rules)
            .checks("unlike-peers.sh");
    }
}

mod with_roce {
    use super::*;
    use common::capture::{assert_well_formed, values};

    #[test]
    fn data_with_soft_roce() {
        with_peer("soft-roce").checks(match matrix::is_full() {
            true => "unlike-peers.sh {burst,large}-{send,write,read}",
            false => "unlike-peers.sh",
        });
    }

    #[test]
    fn every_kind_of_gid_carries_data_that_tshark_decodes() {
        // Sends, writes with immediate, reads and their responses, and acknowledgements.
        let reliable = [0, 1, 2, 4, 6, 7, 9, 11, 12, 13, 14, 15, 16, 17];
        let if_it_has = |feature, opcodes| match matrix::lacks_here(feature) {
            true => &[][..],
            false => opcodes,
        };
        let (atomics, uc_sends) = (
            if_it_has("atomics", &[18, 19, 20]),
            if_it_has("uc", &[32, 33, 34, 36]),
        );
        let opcodes = [&reliable, atomics, uc_sends, if_it_has("ud", &[100])].concat();

        let outcome = two_guests().flag("--pcap").checks("gids.sh");
        let capture = outcome.file("wire.pcapng");
        assert_well_formed(&capture);
        for kind in [
            "!vlan && !udp",
            "!vlan && udp && ip",
            "!vlan && udp && ipv6",
            "vlan && !udp",
            "vlan && udp && ip",
        ] {
            let filter = format!("{kind} && !infiniband.mad");
            let found = values(&capture, &filter, "infiniband.bth.opcode");
            assert_eq!(found, opcodes, "{kind}");
        }
        let requests = values(&capture, "infiniband.cm.req", "frame.number");
        assert!(!requests.is_empty(), "no connection request was decoded");
    }
}
