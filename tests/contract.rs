//! Each contract check trips. Stock drivers keep the rules, so these tests play a bad one.

use firmware_model::Lab;
use firmware_model::contract::Check;
use firmware_model::ethernet::MacAddress;
use firmware_model::lab::{Output, Settings};
use firmware_model::memory::{Mapping, Ram};
use vrnic::models::Model;

/// Where an IOMMU has put the driver's memory, a page at a time.
const MAILBOX: u64 = 0xffff_0000;
const RING: u64 = MAILBOX + 0x4000;
const RECORD: u64 = MAILBOX + 0x5000;

fn lab_with(model: Model) -> Lab {
    let mut lab = Lab::new(Settings {
        trace: true,
        ..Settings::default()
    });
    lab.add_card(model.card(MacAddress::default()).unwrap(), 0);
    let ram = Ram::anonymous(0x8000).unwrap();
    for offset in (0..0x8000).step_by(0x1000) {
        let backing = Some((ram.clone(), offset));
        lab.memory(0)
            .map(Mapping {
                address: MAILBOX + offset,
                size: 0x1000,
                backing,
                writable: true,
            })
            .unwrap();
    }
    lab.memory(0).set_bus_master(true);
    lab
}

fn add_rule(lab: &mut Lab, yaml: &str) {
    lab.add_rule(serde_saphyr::from_str(yaml).unwrap());
}

/// Just this check has tripped, and the trace has it where the finding says.
#[track_caller]
fn assert_tripped(lab: &mut Lab, check: Check, object: &str, proved: bool) {
    let [found] = lab.violations() else {
        panic!("{:#?}", lab.violations())
    };
    assert_eq!(
        (found.check, &*found.object, found.proved),
        (check, object, proved)
    );
    let position = found.position;
    let Some(Output::Traced(records)) = lab.outputs().pop() else {
        panic!("there is no trace")
    };
    assert_eq!(records[position as usize - 1].name, check.to_string());
}

mod mthca {
    use tavor::defs::*;

    use super::*;

    const HCR: u64 = 0x8_0680;
    const SW2HW_CQ: u16 = 0x16;
    const HW2SW_CQ: u16 = 0x17;
    const RST2INIT: u16 = 0x19;
    const RTR2RTS: u16 = 0x1b;
    const NOP: u16 = 0x31;

    fn post(lab: &mut Lab, hcr: Hcr) {
        for (dword, offset) in hcr.with_go(true).0.chunks(4).zip((HCR..).step_by(4)) {
            lab.write_bar(0, 0, offset, dword);
        }
    }

    fn command(lab: &mut Lab, opcode: u16, number: u32, mailbox: &[u8]) {
        lab.memory(0).write(MAILBOX, mailbox).unwrap();
        post(
            lab,
            Hcr::default()
                .with_opcode(opcode)
                .with_in_modifier(number)
                .with_in_param(MAILBOX),
        );
    }

    fn qp(service: ServiceType) -> QpParam {
        QpParam::default().with_context(
            Qpc::default()
                .with_st(service)
                .with_cqn_snd(1)
                .with_cqn_rcv(1),
        )
    }

    /// With CQ 1 and QP 2.
    fn tavor() -> Lab {
        let mut lab = lab_with(Model::Tavor);
        command(&mut lab, SW2HW_CQ, 1, &Cqc::default().with_logsize(2).0);
        command(&mut lab, RST2INIT, 2, &qp(ServiceType::RC).0);
        lab
    }

    #[test]
    fn a_cq_is_destroyed_under_its_qp() {
        let mut lab = tavor();
        command(&mut lab, HW2SW_CQ, 1, &[]);
        assert_tripped(&mut lab, Check::DestroyInUse, "CQ 0x1", true);
    }

    #[test]
    fn a_state_is_skipped() {
        let mut lab = tavor();
        command(&mut lab, RTR2RTS, 2, &[]);
        assert_tripped(&mut lab, Check::IllegalTransition, "QP 0x2", true);
    }

    #[test]
    fn a_reliable_datagram_qp_is_made() {
        let mut lab = tavor();
        command(&mut lab, RST2INIT, 3, &qp(ServiceType(2)).0);
        assert_tripped(
            &mut lab,
            Check::UnadvertisedCapability,
            "service type 0x2",
            true,
        );
    }

    #[test]
    fn a_dead_queue_is_rung() {
        let mut lab = tavor();
        lab.write_bar(0, 2, 0x10, &SendDoorbell::default().with_qpn(9).0);
        assert_tripped(&mut lab, Check::DeadDoorbell, "QP 0x9", true);
    }

    #[test]
    fn a_queue_that_a_reset_took_is_no_fault_of_the_driver() {
        let mut lab = tavor();
        lab.cause(0, "reset");
        lab.write_bar(0, 2, 0x10, &SendDoorbell::default().with_qpn(2).0);
        assert_tripped(&mut lab, Check::DeadDoorbell, "QP 0x2", false);
    }

    #[test]
    fn nor_is_a_doorbell_that_a_rule_changed() {
        let mut lab = tavor();
        add_rule(
            &mut lab,
            "{name: r, when: {write: send_doorbell}, then: {set: {value: 0x900}}}",
        );
        lab.write_bar(0, 2, 0x10, &SendDoorbell::default().with_qpn(2).0);
        assert_tripped(&mut lab, Check::DeadDoorbell, "QP 0x9", false);
    }

    #[test]
    fn too_many_receives_are_announced() {
        let mut lab = tavor();
        for _ in 0..=(1 << 15) / 256 {
            lab.write_bar(
                0,
                2,
                0x18,
                &ReceiveDoorbell::default().with_number(2).with_nds(1).0,
            );
        }
        assert_tripped(&mut lab, Check::QueueOverflow, "QP 0x2", true);
    }

    #[test]
    fn the_hcr_is_written_while_it_is_busy() {
        let mut lab = tavor();
        add_rule(&mut lab, "{name: r, when: {command: nop}, then: hold}");
        command(&mut lab, NOP, 0, &[]);
        lab.write_bar(0, 0, HCR, &[0; 4]);
        assert_tripped(&mut lab, Check::CommandSlotReused, "HCR", true);
    }

    #[test]
    fn two_commands_are_written_at_once() {
        let mut lab = tavor();
        lab.write_bar(0, 0, HCR, &[0; 4]);
        command(&mut lab, NOP, 0, &[]);
        assert_tripped(&mut lab, Check::CommandsInterleaved, "HCR", true);
    }

    #[test]
    fn reserved_bits_are_noted() {
        let mut lab = tavor();
        post(&mut lab, Hcr::default().with_opcode(NOP).with_reserved(1));
        assert_tripped(&mut lab, Check::ReservedBits, "HCR", false);
    }

    #[test]
    fn a_stale_arm_is_noted() {
        let mut lab = tavor();
        for command in [TavorCqCommand::INC_CI, TavorCqCommand::REQ_NOT] {
            lab.write_bar(
                0,
                2,
                0x20,
                &QueueDoorbell::default()
                    .with_number(1)
                    .with_command(command.0)
                    .0,
            );
        }
        assert_tripped(&mut lab, Check::StaleArm, "CQ 0x1", false);
    }

    #[test]
    fn what_is_left_at_unload_is_listed() {
        const CLOSE_HCA: u16 = 0x8;
        let mut lab = tavor();
        command(&mut lab, CLOSE_HCA, 0, &[]);
        let leaks: Vec<_> = lab
            .leaks()
            .iter()
            .map(|it| (&*it.object.made_by, it.object.number))
            .collect();
        assert_eq!(leaks, [("SW2HW_CQ", 1), ("RST2INIT_QPEE", 2)]);
    }
}

mod mlx5 {
    use connectx::defs::*;

    use super::*;

    const QUEUE: u64 = MAILBOX + 0x1000;
    const CMD_DBELL: u64 = 0x18;
    const NOP: u16 = 0x80d;
    const UAR: u32 = 16;

    /// Returns the number of the object that it made.
    fn command(lab: &mut Lab, opcode: u16, mailbox: &[u8], pages: &[u64]) -> u32 {
        let mut input = mailbox.to_vec();
        input.resize(input.len().max(16), 0);
        input[..2].copy_from_slice(&opcode.to_be_bytes());
        input.extend(pages.iter().flat_map(|page| page.to_be_bytes()));
        let slot = (CmdLayout::default()
            .with_transport(7)
            .with_owned_by_card(true))
        .with_inlen(input.len() as u32)
        .with_outlen(16)
        .with_input(*input.first_chunk().unwrap())
        .with_in_ptr(MAILBOX)
        .signed();
        lab.memory(0).write(MAILBOX, &input[16..]).unwrap();
        lab.memory(0).write(QUEUE, &slot.0).unwrap();
        lab.write_bar(0, 0, CMD_DBELL, &1u32.to_be_bytes());
        Object(CmdLayout(lab.memory(0).read_array(QUEUE).unwrap()).output()).number()
    }

    fn connectx() -> Lab {
        const ENABLE_HCA: u16 = 0x104;
        let mut lab = lab_with(Model::Connectx5);
        lab.write_bar(0, 0, 0x14, &(QUEUE as u32).to_be_bytes());
        command(&mut lab, ENABLE_HCA, &[], &[]);
        lab
    }

    #[test]
    fn a_slot_with_a_wrong_signature_is_not_carried_out() {
        let mut lab = connectx();
        let slot = CmdLayout(lab.memory(0).read_array(QUEUE).unwrap());
        assert_eq!(slot.status(), Delivery::OK);
        let slot = slot.with_owned_by_card(true).signed();
        let spoiled = slot.with_sig(!slot.sig());
        lab.memory(0).write(QUEUE, &spoiled.0).unwrap();
        lab.write_bar(0, 0, CMD_DBELL, &1u32.to_be_bytes());
        let answer = CmdLayout(lab.memory(0).read_array(QUEUE).unwrap());
        assert_eq!(answer.status(), Delivery::SIGNAT_ERR);
    }

    /// With a QP in error, whose ring of four blocks is never written, and `posted` in its record.
    fn ring_blank_queue(posted: u32) -> Lab {
        let mut lab = connectx();
        let eqn = command(
            &mut lab,
            0x301,
            &EqMailbox::default().0,
            &[MAILBOX + 0x2000],
        );
        let cqc = Cqc::default().with_c_eqn(eqn).with_log_cq_size(4);
        let cqn = command(
            &mut lab,
            0x400,
            &CqMailbox::default().with_cqc(cqc).0,
            &[MAILBOX + 0x3000],
        );
        let qpc = (Qpc::default()
            .with_st(ServiceType::REG_UMR)
            .with_rq_type(RqType::ZERO_LEN_RQ))
        .with_cqn_snd(cqn)
        .with_cqn_rcv(cqn)
        .with_log_sq_size(2)
        .with_uar_page(UAR)
        .with_dbr_addr(RECORD);
        let qpn = command(
            &mut lab,
            0x500,
            &QpMailbox::default().with_qpc(qpc).0,
            &[RING],
        );
        command(&mut lab, 0x507, &QpMailbox::default().with_qpn(qpn).0, &[]);
        lab.memory(0)
            .write(RECORD + 4, &posted.to_be_bytes())
            .unwrap();
        lab.write_bar(
            0,
            0,
            u64::from(UAR) << 12 | 0x800,
            &CtrlSeg::default().with_qpn(qpn).0[..8],
        );
        lab.run();
        lab
    }

    #[test]
    fn a_doorbell_is_ahead_of_its_entries() {
        assert_tripped(
            &mut ring_blank_queue(2),
            Check::DoorbellAhead,
            "QP 0x40",
            true,
        );
    }

    #[test]
    fn a_send_queue_overflows() {
        assert_eq!(
            ring_blank_queue(5).violations()[0].check,
            Check::QueueOverflow
        );
    }

    #[test]
    fn a_live_ring_is_unmapped() {
        let mut lab = ring_blank_queue(0);
        lab.unmap(0, RECORD + 0x1000, 0x1000);
        lab.unmap(0, RING, 0x1000);
        assert_tripped(&mut lab, Check::UnmapInUse, "QP 0x40", true);
    }

    #[test]
    fn a_slot_is_reused_before_its_answer() {
        let mut lab = connectx();
        add_rule(&mut lab, "{name: r, when: {reply: nop}, then: hold}");
        command(&mut lab, NOP, &[], &[]);
        command(&mut lab, NOP, &[], &[]);
        assert_tripped(&mut lab, Check::CommandSlotReused, "command slot 0", true);
    }

    #[test]
    fn more_qps_are_asked_for_than_there_are() {
        const SET_HCA_CAP: u16 = 0x109;
        let mut lab = connectx();
        let input = [
            &HcaCapIn::default().0[..],
            &HcaCap::default().with_log_max_qp(24).0,
        ]
        .concat();
        command(&mut lab, SET_HCA_CAP, &input, &[]);
        assert_tripped(&mut lab, Check::UnadvertisedCapability, "log_max_qp", true);
    }
}

mod netxtreme {
    use bnxt::defs::*;

    use super::*;

    #[test]
    fn a_dead_queue_is_rung() {
        const FIRST_PAGE: u64 = 0x10000;
        let mut lab = lab_with(Model::Bcm57508);
        let doorbell = Doorbell::default().with_kind(DoorbellType::SQ).with_xid(9);
        lab.write_bar(0, 2, FIRST_PAGE, &doorbell.0);
        assert_tripped(&mut lab, Check::DeadDoorbell, "QP 0x9", true);
    }
}

mod hisilicon {
    use hns::defs::*;

    use super::*;

    #[test]
    fn a_dead_queue_is_rung() {
        const DOORBELL: u64 = 0x230;
        let mut lab = lab_with(Model::Hip08);
        let doorbell = Doorbell::default()
            .with_cmd(DoorbellCommand::CQ)
            .with_tag(9);
        lab.write_bar(0, 2, DOORBELL, &doorbell.0);
        assert_tripped(&mut lab, Check::DeadDoorbell, "CQ 0x9", true);
    }
}
