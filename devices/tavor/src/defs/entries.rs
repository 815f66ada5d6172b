//! What lies in rings: work requests, completions and events; and the doorbells for them
//! (`mthca_wqe.h`, `mthca_cq.c`, `mthca_eq.c`).

use firmware_model::mellanox::{CqFault, EventType, PortChange, Status, Syndrome, WqeOpcode};
use firmware_model::{codes, layout};

use super::AddressPath;

/// WQE addresses are offsets in their queue's buffer, given in units of 64 bytes.
pub const LOG_WQE_ALIGNMENT: u32 = 6;

pub const SEND_OPCODES: [WqeOpcode; 8] = [
    WqeOpcode::NOP,
    WqeOpcode::RDMA_WRITE,
    WqeOpcode::RDMA_WRITE_IMM,
    WqeOpcode::SEND,
    WqeOpcode::SEND_IMM,
    WqeOpcode::RDMA_READ,
    WqeOpcode::ATOMIC_CS,
    WqeOpcode::ATOMIC_FA,
];

codes! {
    /// For a send that succeeds, the WQE's opcode stands here instead.
    pub enum CqeOpcode: u8 {
        SEND_ONLY = 0x04,
        SEND_ONLY_WITH_IMMEDIATE = 0x05,
        RDMA_WRITE_ONLY_WITH_IMMEDIATE = 0x0b,
        RECEIVE_ERROR = 0xfe,
        SEND_ERROR = 0xff,
    }

    pub enum TavorCqCommand: u8 {
        INC_CI = 1,
        REQ_NOT = 2,
        REQ_NOT_SOL = 3,
    }

    pub enum ArbelCqCommand: u8 {
        REQ_NOT_SOL = 1,
        REQ_NOT = 2,
    }

    pub enum EqCommand: u8 {
        REQ_NOT = 2,
        DISARM_CQ = 3,
        SET_CI = 4,
    }
}

layout! {
    /// A WQE's first segment. Its first half describes the *next* WQE.
    pub struct NextSeg[0x80] {
        nda: u32 = 0x00, 26;
        op: WqeOpcode = 0x1b, 5;
        /// A doorbell of its own announces the next WQE.
        dbd: bool = 0x38;
        fence: bool = 0x39;
        nds: u8 = 0x3a, 6;
        cq_update: bool = 0x5c;
        solicit: bool = 0x5e;
        imm: u32 = 0x60;
    }

    /// Tavor's points to its address vector, and Arbel's holds it.
    pub struct UdSeg[0x180] {
        tavor_lkey: u32 = 0x20;
        tavor_av_addr: u64 = 0x40;
        arbel_av: AddressPath = 0x00;
        dqpn: u32 = 0x108, 24;
        qkey: u32 = 0x120;
    }

    pub struct Cqe[0x100] {
        my_qpn: u32 = 0x08, 24;
        rqpn: u32 = 0x48, 24;
        sl: u8 = 0x60, 4;
        grh: bool = 0x68;
        mlpath: u8 = 0x69, 7;
        rlid: u16 = 0x70;
        /// These three share their place.
        immediate: u32 = 0x80;
        pkey_index: u16 = 0x80;
        syndrome: Syndrome = 0x80;
        byte_cnt: u32 = 0xa0;
        wqe: u32 = 0xc0;
        opcode: CqeOpcode = 0xe0;
        is_send: bool = 0xe8;
        owned_by_card: bool = 0xf8;
    }

    pub struct Eqe[0x100] {
        event_type: EventType = 0x08;
        subtype: PortChange = 0x18;
        /// Of the CQ, QP or SRQ.
        number: u32 = 0x28, 24;
        token: u16 = 0x30;
        port: u8 = 0x62, 2;
        status: Status = 0x78;
        cq_syndrome: CqFault = 0x78;
        out_param: u64 = 0x80;
        owned_by_card: bool = 0xf8;
    }

    pub struct SendDoorbell[0x40] {
        tavor_nda: u32 = 0x00, 26;
        arbel_count: u8 = 0x00;
        arbel_head: u16 = 0x08;
        fence: bool = 0x1a;
        op: WqeOpcode = 0x1b, 5;
        qpn: u32 = 0x20, 24;
        nds: u8 = 0x3a, 6;
    }

    pub struct ReceiveDoorbell[0x40] {
        nda: u32 = 0x00, 26;
        /// Zero says that the number is an SRQ's.
        nds: u8 = 0x1a, 6;
        number: u32 = 0x20, 24;
        /// Zero stands for 256.
        count: u8 = 0x38;
    }

    /// For a CQ or an EQ.
    pub struct QueueDoorbell[0x40] {
        command: u8 = 0x04, 4;
        number: u32 = 0x08, 24;
        param: u32 = 0x20;
    }
}
