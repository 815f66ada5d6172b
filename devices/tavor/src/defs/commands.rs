//! The command register and the commands' mailboxes (`mthca_cmd.c`).

use firmware_model::layout;
use firmware_model::mellanox::Status;

use super::Qpc;

pub const MAILBOX_SIZE: usize = 4096;

layout! {
    /// The host command register. A parameter is a mailbox's address or a value, by the command.
    pub struct Hcr[0xe0] {
        in_param: u64 = 0x00;
        in_modifier: u32 = 0x40;
        /// What `in_modifier` is for a command on a QP.
        sqd_event: bool = 0x40;
        qpn: u32 = 0x48, 24;
        out_param: u64 = 0x60;
        token: u16 = 0xa0;
        reserved: u16 = 0xb0;
        status: Status = 0xc0;
        go: bool = 0xc8;
        event: bool = 0xc9;
        op_modifier: u8 = 0xd0, 4;
        opcode: u16 = 0xd4, 12;
    }

    /// The part of the HCR, or of the event, that answers.
    pub struct HcrOut[0xe0] {
        out_param: u64 = 0x60;
        token: u16 = 0xa0;
        status: Status = 0xc0;
    }

    pub struct NoMailbox[0x0] {}

    /// Its first entry; the rest of the mailbox has more.
    pub struct MapEntry[0x80] {
        virt: u64 = 0x00;
        /// The bus address in units of 4 KiB.
        page: u64 = 0x40, 52;
        log_pages: u8 = 0x7b, 5;
    }

    pub struct WriteMttIn[0x80] {
        mtt_address: u64 = 0x00;
    }

    pub struct QpParam[0x840] {
        opt_param_mask: u32 = 0x00;
        context: Qpc = 0x40;
    }

    pub struct QueryFwOut[0x800] {
        arbel_fw_pages: u16 = 0x00;
        major: u16 = 0x10;
        subminor: u16 = 0x20;
        minor: u16 = 0x30;
        log_max_cmds: u8 = 0x78;
        cmd_db_en: bool = 0x9f;
        tavor_fw_start: u64 = 0x100;
        tavor_fw_end: u64 = 0x140;
        arbel_clr_int_base: u64 = 0x100;
        err_start: u64 = 0x180;
        err_size: u32 = 0x1c0;
        arbel_eq_arm_base: u64 = 0x200;
        arbel_eq_set_ci_base: u64 = 0x240;
        /// Eight of 16 bits, for the dwords of a command.
        cmd_db_offsets: [u8; 16] = 0x280;
        cmd_db_base: u64 = 0x300;
    }

    pub struct QueryDdrOut[0x800] {
        start: u64 = 0x00;
        end: u64 = 0x40;
        hidden: bool = 0x9b;
    }

    pub struct QueryAdapterOut[0x800] {
        vendor_id: u32 = 0x00;
        device_id: u32 = 0x20;
        revision_id: u32 = 0x40;
        inta_pin: u8 = 0x80;
        /// Each of its dwords is byte-swapped.
        board_id: [u8; 16] = 0x780;
    }

    pub struct DevLim[0x800] {
        log_max_srq_sz: u8 = 0x80;
        log_max_qp_sz: u8 = 0x88;
        log_rsvd_qp: u8 = 0x94, 4;
        log_max_qp: u8 = 0x9b, 5;
        log_rsvd_srq: u8 = 0xa0, 4;
        log_max_srq: u8 = 0xab, 5;
        log_max_cq_sz: u8 = 0xc8;
        log_rsvd_cq: u8 = 0xd4, 4;
        log_max_cq: u8 = 0xdb, 5;
        log_max_mpt: u8 = 0xea, 6;
        log_max_eq: u8 = 0xfd, 3;
        log_rsvd_mtt: u8 = 0x100, 4;
        log_rsvd_mrw: u8 = 0x114, 4;
        log_max_req_qp: u8 = 0x14a, 6;
        log_max_res_qp: u8 = 0x15a, 6;
        ack_delay: u8 = 0x1ab, 5;
        max_mtu: u8 = 0x1b0, 4;
        max_port_width: u8 = 0x1b4, 4;
        max_vl: u8 = 0x1b8, 4;
        num_ports: u8 = 0x1bc, 4;
        log_max_gid: u8 = 0x1dc, 4;
        log_max_pkey: u8 = 0x1fc, 4;
        ud_multi: bool = 0x22a;
        ud_av_port_enforce: bool = 0x22b;
        atomic: bool = 0x22d;
        bad_qkey_cntr: bool = 0x236;
        bad_pkey_cntr: bool = 0x237;
        srq: bool = 0x239;
        ud: bool = 0x23d;
        uc: bool = 0x23e;
        rc: bool = 0x23f;
        rsvd_uar: u8 = 0x240, 4;
        log_uar_mib: u8 = 0x24a, 6;
        log_page_sz: u8 = 0x258;
        max_sg: u8 = 0x288;
        max_desc_sz: u16 = 0x290;
        max_sg_rq: u8 = 0x2a8;
        max_desc_sz_rq: u16 = 0x2b0;
        rsvd_pd: u8 = 0x320, 4;
        log_max_pd: u8 = 0x32a, 6;
        qpc_entry_sz: u16 = 0x410;
        eqpc_entry_sz: u16 = 0x430;
        eqc_entry_sz: u16 = 0x440;
        cqc_entry_sz: u16 = 0x450;
        srq_entry_sz: u16 = 0x460;
        uar_entry_sz: u16 = 0x470;
        mpt_entry_sz: u16 = 0x490;
        max_icm_sz: u64 = 0x500;
    }

    pub struct InitHcaIn[0x1000] {
        big_endian_host: bool = 0xbe;
        mc_hash_sz: u16 = 0x6b0;
        log_mc_table_sz: u8 = 0x6db, 5;
        mtt_base: u64 = 0x800;
        /// In pages of 4 KiB.
        log_uarc_sz: u8 = 0x94b, 5;
        uarc_base: u64 = 0x9c0;
    }

    pub struct SetIbIn[0x80] {
        reset_qkey_viol: bool = 0x1f;
        cap_mask: u32 = 0x20;
    }

    pub struct MadIfcIn[0x800] {
        mad: [u8; 256] = 0x0;
    }

    pub struct MgidHashIn[0x80] {
        gid: [u8; 16] = 0x0;
    }
}
