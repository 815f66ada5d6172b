//! The descriptors of the two command rings. A command's data is 24 bytes from each descriptor.

use firmware_model::command::Reason;
use firmware_model::ethernet::MacAddress;
use firmware_model::{codes, little_endian_layout};

codes! {
    pub enum Status: u16 {
        EXEC_SUCCESS = 0,
        RESULT_ERR = 7,
        NO_AUTH = 1,
        NOT_SUPPORTED = 2,
        QUEUE_FULL = 3,
        NEXT_ERR = 4,
        UNEXE_ERR = 5,
        PARA_ERR = 6,
        TIMEOUT = 8,
        HILINK_ERR = 9,
        QUEUE_ILLEGAL = 10,
        INVALID = 11,
    }

    /// The driver knows only success.
    pub enum MailboxStatus: u16 {
        SUCCESS = 1,
        FAILURE = 2,
    }

    pub enum GidType: u8 {
        ROCE_V1 = 0,
        ROCE_V2_IPV4 = 1,
        ROCE_V2_IPV6 = 2,
    }
}

impl From<Reason> for Status {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::UnknownCommand => Self::NOT_SUPPORTED,
            Reason::Exhausted => Self::QUEUE_FULL,
            Reason::Status(status) => Self(status),
            _ => Self::PARA_ERR,
        }
    }
}

impl From<Reason> for MailboxStatus {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::Status(status) => Self(status),
            _ => Self::FAILURE,
        }
    }
}

little_endian_layout! {
    pub struct Header[8] {
        opcode: u16 = 0;
        is_valid_message: bool = 2:1;
        is_read: bool = 2:3;
        retval: Status = 4;
    }

    /// The data of a command whose fields have no names here.
    pub struct Data[24] {
        data0: u32 = 0;
        data1: u32 = 4;
        data2: u32 = 8;
    }

    // The NIC's firmware.

    pub struct Version[24] {
        firmware: u32 = 0;
        pause: bool = 12:14;
    }

    pub struct Compatibility[4] {
        link_event_report_en: bool = 0:0;
        ncsi_error_report_en: bool = 0:1;
    }

    pub struct FunctionStatus[24] {
        pf_state: u8 = 16;
    }

    pub struct PfResources[24] {
        tqp_num: u16 = 0;
        buf_size: u16 = 2;
        nic_vectors: u16 = 6;
        roce_vectors: u16 = 8;
    }

    pub struct Configuration[48] {
        tc_num: u8 = 9;
        tqp_desc_num: u16 = 10;
        media_type: u8 = 13;
        rx_buf_len: u16 = 14;
        mac_addr: MacAddress = 16;
        default_speed: u8 = 22;
        rss_size: u8 = 23;
        speed_ability: u8 = 36;
    }

    pub struct ResetTrigger[24] {
        func_reset: bool = 0:7;
        rcb_reset: bool = 2:1;
        rcb_return_status: u8 = 8;
    }

    pub struct MacMode[4] {
        tx_en: bool = 0:6;
        rx_en: bool = 0:7;
    }

    pub struct FrameSize[4] {
        max_frm_size: u16 = 0;
    }

    pub struct Loopback[4] {
        enable: u8 = 1;
        result: u8 = 2;
    }

    pub struct QueueEnable[8] {
        tqp_id: u16 = 0;
        enable: bool = 4:0;
    }

    pub struct VectorChain[4] {
        int_vector_id: u8 = 0;
    }

    pub struct MacEntry[28] {
        resp_code: u8 = 1;
        mac_addr: MacAddress = 4;
        /// The functions that want a multicast address.
        functions: u32 = 24;
    }

    pub struct Promiscuity[4] {
        unicast: bool = 0:1;
        multicast: bool = 0:2;
        broadcast: bool = 0:3;
    }

    pub struct VlanControl[8] {
        /// The port's filter, rather than the function's.
        is_port: bool = 0:0;
        vlan_fe: u8 = 1;
        vf_id: u8 = 4;
    }

    pub struct PortVlans[24] {
        vlan_offset: u8 = 0;
        is_kill: bool = 1:0;
        bitmap: [u8; 20] = 4;
    }

    pub struct FunctionVlan[8] {
        vlan_id: u16 = 0;
        is_kill: bool = 4:0;
    }

    pub struct PauseStorm[4] {
        dir: u8 = 0;
    }

    pub struct VlanStripping[4] {
        rem_tag2_en: bool = 0:1;
    }

    /// The status words of the NIC's blocks, of which the model uses two.
    pub struct ErrorSources[28] {
        imp_tcm_ecc: u32 = 0;
        mac_afifo_tnl: u32 = 24;
    }

    pub struct RoceErrors[4] {
        rresp: bool = 0:0;
        bresp: bool = 0:1;
        ecc: bool = 0:2;
        overflow: bool = 0:3;
    }

    /// What the firmware says on the receive ring.
    pub struct FirmwareMessage[32] {
        header: Header = 0;
        code: u8 = 16;
        subcode: u8 = 17;
    }

    // The RoCE firmware.

    pub struct HardwareVersion[4] {
        vendor_id: u16 = 0;
        hw_version: u16 = 2;
    }

    pub struct Resources[48] {
        qpc_bt_num: u16 = 6;
        srqc_bt_num: u16 = 10;
        cqc_bt_num: u16 = 14;
        mpt_bt_num: u16 = 18;
        eqc_bt_num: u16 = 22;
        smac_num: u16 = 29;
        sgid_num: u16 = 33;
        qid_num: u16 = 38;
        gmv_bt_num: u16 = 45;
    }

    pub struct TimerResources[12] {
        qpc_item_num: u16 = 6;
        cqc_item_num: u16 = 10;
    }

    /// Counts and depths are powers of two, but for those of SGEs, GIDs, vectors and reads.
    pub struct Capabilities[120] {
        number_ports: u8 = 0;
        local_ca_ack_delay: u8 = 1;
        max_sq_sg: u16 = 2;
        max_sq_inline: u16 = 4;
        max_rq_sg: u16 = 6;
        max_srq_sges: u16 = 16;
        num_aeq_vectors: u8 = 18;
        num_other_vectors: u8 = 19;
        max_sq_desc_sz: u8 = 20;
        max_rq_desc_sz: u8 = 21;
        cqe_sz: u8 = 23;

        mtpt_entry_sz: u8 = 24;
        irrl_entry_sz: u8 = 25;
        trrl_entry_sz: u8 = 26;
        cqc_entry_sz: u8 = 27;
        srqc_entry_sz: u8 = 28;
        idx_entry_sz: u8 = 29;
        sccc_sz: u8 = 30;
        max_mtu: u8 = 31;
        qpc_sz: u16 = 32;
        min_cqes: u8 = 38;
        min_wqes: u8 = 39;
        page_size_cap: u32 = 40;
        pkey_table_len: u8 = 44;
        phy_num_uars: u8 = 45;
        ctx_hop_num: u8 = 46;
        pbl_hop_num: u8 = 47;

        num_pds: u8 = 48;
        rereg_mr: bool = 48:20;
        roce_v1_v2: bool = 48:21;
        cq_record_db: bool = 48:23;
        qp_record_db: bool = 48:24;
        srq: bool = 48:25;
        xrc: bool = 48:26;
        mw: bool = 48:27;
        frmr: bool = 48:28;
        atomic: bool = 48:30;
        num_cqs: u8 = 52;
        max_gid: u16 = 52:20, 9;
        cq_depth: u8 = 56;
        num_xrcds: u8 = 56:23, 5;
        num_mrws: u8 = 60;
        num_qps: u8 = 64;
        max_ord: u8 = 64:20;
        sq_depth: u16 = 68;

        num_srqs: u8 = 72;
        rqwqe_hop_num: u8 = 72:20, 2;
        ex_sge_hop_num: u8 = 72:22, 2;
        sqwqe_hop_num: u8 = 72:24, 2;
        srq_depth: u16 = 76;
        direct_wqe: bool = 78:0;
        ceq_depth: u8 = 80;
        num_ceqs: u16 = 80:22, 10;
        aeq_depth: u8 = 84;
        num_uars: u8 = 88:20;
        rsv_qps: u8 = 92;

        rsv_mrws: u8 = 96;
        chunk_size_shift: u8 = 96:20;
    }

    pub struct FunctionClear[8] {
        done: bool = 4:0;
    }

    pub struct SgidEntry[24] {
        table_idx: u8 = 0;
        sgid: [u8; 16] = 4;
        sgid_type: GidType = 20, 2;
    }

    pub struct SmacEntry[12] {
        smac: MacAddress = 4;
    }

    /// A GID with its MAC and its VLAN.
    pub struct GmvEntry[48] {
        sgid: [u8; 16] = 0;
        sgid_type: GidType = 16, 2;
        vlan_en: bool = 16:2;
        vlan_id: u16 = 18, 12;
        smac: MacAddress = 24;
        sgid_idx: u8 = 32;
    }

    pub struct PostMailbox[24] {
        in_param: u64 = 0;
        out_param: u64 = 8;
        cmd: u8 = 16;
        tag: u32 = 17, 24;
        token: u16 = 20;
        event_en: bool = 22:0;
    }

    pub struct MailboxState[4] {
        complete: u8 = 0;
        hw_run: bool = 3:7;
    }
}
