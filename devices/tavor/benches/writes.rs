//! The model alone: 64-byte RDMA writes between two cards, in lists whose last is signalled.
//! The argument is the length of a list, up to 32, which is the default.

use std::time::Instant;

use firmware_model::Lab;
use firmware_model::ethernet::MacAddress;
use firmware_model::lab::Settings;
use firmware_model::memory::{Mapping, Ram};
use tavor::defs::*;
use tavor::{Generation, InfiniHost};

const WRITES: u32 = 320_000;
const MEMORY: u64 = 0x4000;
const KEY: u32 = 0x300;
const MAILBOX: u64 = 0x1000;
const DATA: u64 = 0x2000;
const WQE: u64 = 0x3000;
const NUMBER: u32 = 0x10;

fn command(lab: &mut Lab, node: usize, opcode: u16, modifier: u32, mailbox: &[u8]) {
    const HCR: u64 = 0x8_0680;
    lab.memory(node).write(MAILBOX, mailbox).unwrap();
    let hcr = Hcr::default()
        .with_opcode(opcode)
        .with_in_modifier(modifier)
        .with_in_param(MAILBOX)
        .with_go(true);
    for (dword, offset) in hcr.0.chunks(4).zip((HCR..).step_by(4)) {
        lab.write_bar(node, 0, offset, dword);
    }
}

fn add_card(lab: &mut Lab, node: usize) {
    let mac = MacAddress([2, 0, 0, 0, 0, node as u8]);
    lab.add_card(Box::new(InfiniHost::new(mac, Generation::Tavor)), 0);
    let backing = Some((Ram::anonymous(MEMORY as usize).unwrap(), 0));
    lab.memory(node)
        .map(Mapping {
            address: 0,
            size: MEMORY,
            backing,
            writable: true,
        })
        .unwrap();
    lab.memory(node).set_bus_master(true);

    let mpt = (Mpt::default().with_physical(true).with_length(MEMORY))
        .with_local_read(true)
        .with_local_write(true)
        .with_remote_write(true);
    let path = AddressPath::default()
        .with_port(1)
        .with_rlid(3 - node as u16);
    let qpc = (Qpc::default()
        .with_cqn_snd(NUMBER)
        .with_cqn_rcv(NUMBER)
        .with_wqe_lkey(KEY))
    .with_mtu(4)
    .with_log_msg_max(30)
    .with_remote_qpn(NUMBER)
    .with_pri_path(path)
    .with_rwe(true);
    let qp = QpParam::default().with_context(qpc).with_opt_param_mask(!0);
    let [init_ib, sw2hw_mpt, sw2hw_cq, to_init, to_rtr, to_rts] =
        [0x9, 0xd, 0x16, 0x19, 0x1a, 0x1b];
    command(lab, node, init_ib, 1, &[]);
    command(lab, node, sw2hw_mpt, KEY, &mpt.with_key(KEY).0);
    command(
        lab,
        node,
        sw2hw_cq,
        NUMBER,
        &Cqc::default().with_lkey(KEY).0,
    );
    for transition in [to_init, to_rtr, to_rts] {
        command(lab, node, transition, NUMBER, &qp.0);
    }
}

fn main() {
    let mut lab = Lab::new(Settings::default());
    (0..2).for_each(|node| add_card(&mut lab, node));
    let argument = std::env::args().find_map(|word| word.parse().ok());
    let list: u32 = argument.unwrap_or(32).clamp(1, 32);
    for index in 0..list {
        let (place, is_last) = ((WQE as u32 >> LOG_WQE_ALIGNMENT) + index, index + 1 == list);
        let link = (NextSeg::default().with_cq_update(is_last))
            .with_nda(place + 1)
            .with_op(WqeOpcode::RDMA_WRITE)
            .with_nds(if is_last { 0 } else { 3 });
        let remote = RaddrSeg::default().with_raddr(DATA).with_rkey(KEY);
        let local = DataSeg::default().with_addr(DATA).with_lkey(KEY);
        let wqe = [link.0, remote.0, local.with_byte_count(64).0];
        let address = (place << LOG_WQE_ALIGNMENT).into();
        lab.memory(0).write(address, wqe.as_flattened()).unwrap();
    }
    let doorbell = (SendDoorbell::default()
        .with_qpn(NUMBER)
        .with_op(WqeOpcode::RDMA_WRITE))
    .with_tavor_nda(WQE as u32 >> LOG_WQE_ALIGNMENT)
    .with_nds(3);

    let started = Instant::now();
    for count in 0..WRITES / list {
        // The CQ has one slot, at address 0.
        lab.memory(0)
            .write(0, &Cqe::default().with_owned_by_card(true).0)
            .unwrap();
        lab.memory(0).write(DATA, &count.to_le_bytes()).unwrap();
        lab.write_bar(0, 2, 0x10, &doorbell.0);
        lab.run();
        assert!(Cqe(lab.memory(0).read_array(0).unwrap()).is_send());
        assert_eq!(lab.memory(1).read_array(DATA), Ok(count.to_le_bytes()));
    }
    println!(
        "{WRITES} writes in lists of {list}, {:?} each",
        started.elapsed() / WRITES
    );
}
