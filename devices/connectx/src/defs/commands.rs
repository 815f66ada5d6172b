//! The command queue and the commands' mailboxes (`device.h`, `mlx5_ifc.h`).
//!
//! An input's size is where its list of pages or entries starts.

use firmware_model::{codes, layout};

use super::*;

codes! {
    pub enum Delivery: u8 {
        OK = 0x0,
        SIGNAT_ERR = 0x1,
        IN_PTR_ALIGN_ERR = 0x5,
        OUT_PTR_ALIGN_ERR = 0x4,
        IN_LENGTH_ERR = 0x7,
        OUT_LENGTH_ERR = 0x8,
        CMD_DESCR_ERR = 0x10,
    }
}

layout! {
    /// A slot of the command queue.
    pub struct CmdLayout[0x200] {
        transport: u8 = 0x0;
        reserved: u32 = 0x8, 24;
        inlen: u32 = 0x20;
        in_ptr: u64 = 0x40;
        input: [u8; 16] = 0x80;
        output: [u8; 16] = 0x100;
        out_ptr: u64 = 0x180;
        outlen: u32 = 0x1c0;
        sig: u8 = 0x1e8;
        status: Delivery = 0x1f8, 7;
        owned_by_card: bool = 0x1ff;
    }

    /// The part of a slot that belongs to the answer.
    pub struct DeliveryOut[0x200] {
        delivery_status: Delivery = 0x1f8, 7;
    }

    pub struct HeaderIn[0x40] {
        opcode: u16 = 0x0;
        /// The DEVX context on whose behalf it comes, or else zero.
        uid: u16 = 0x10;
        op_mod: u16 = 0x30;
    }

    pub struct HeaderOut[0x80] {
        status: Status = 0x0;
        syndrome: u32 = 0x20;
    }

    /// The input of a command on one object, and the output of one that makes an object.
    pub struct Object[0x80] {
        number: u32 = 0x48, 24;
    }

    pub struct HcaCapIn[0x80] {
        cap_type: CapType = 0x30, 15;
        current: bool = 0x3f;
    }

    /// Its fields are those of the general page.
    pub struct HcaCapOut[0x880] {
        capability: HcaCap = 0x80;
    }

    pub struct Issi[0x380] {
        current_issi: u16 = 0x50;
        supported_issi_dw0: u32 = 0x360;
    }

    pub struct QueryPagesOut[0x80] {
        num_pages: u32 = 0x60;
    }

    pub struct ManagePagesIn[0x80] {
        op_mod: u16 = 0x30;
        input_num_entries: u32 = 0x60;
    }

    pub struct ManagePagesOut[0x80] {
        output_num_entries: u32 = 0x40;
    }

    pub struct QueryAdapterOut[0x880] {
        ieee_vendor_id: u32 = 0x148, 24;
        vsd_vendor_id: u16 = 0x170;
        psid: [u8; 16] = 0x800;
    }

    pub struct AccessRegisterIn[0x80] {
        is_read: bool = 0x3f;
        register_id: Register = 0x50;
    }

    pub struct MadIfcIn[0x880] {
        mad: [u8; 256] = 0x80;
    }

    pub struct EqMailbox[0x880] {
        eqc: Eqc = 0x80;
        event_bitmask: u64 = 0x2c0;
    }

    pub struct CqMailbox[0x880] {
        op_mod: u16 = 0x30;
        cqn: u32 = 0x48, 24;
        field_select: u32 = 0x60;
        cqc: Cqc = 0x80;
        cq_umem_offset: u64 = 0x280;
        cq_umem_id: u32 = 0x2c0;
        cq_umem_valid: bool = 0x2e0;
    }

    pub struct MkeyMailbox[0x880] {
        mkey_umem_valid: bool = 0x61;
        mkc: Mkc = 0x80;
        translations_octword_actual_size: u32 = 0x300;
        mkey_umem_id: u32 = 0x320;
        mkey_umem_offset: u64 = 0x340;
    }

    pub struct QpMailbox[0x880] {
        qpn: u32 = 0x48, 24;
        opt_param_mask: u32 = 0x80;
        qpc: Qpc = 0xc0;
        wq_umem_offset: u64 = 0x800;
        wq_umem_id: u32 = 0x840;
        wq_umem_valid: bool = 0x860;
        /// In a transition, where those two are the rest of the mask.
        modify_udp_sport: bool = 0x87d;
    }

    pub struct DctMailbox[0x400] {
        dctc: Dctc = 0x80;
    }

    pub struct PageFaultResumeIn[0x80] {
        error: bool = 0x40;
        is_requester: bool = 0x47;
        wq_number: u32 = 0x48, 24;
        fault_token: u32 = 0x68, 24;
    }

    pub struct SpecialContextsOut[0x100] {
        null_mkey: u32 = 0x80;
    }

    pub struct CreatePsvIn[0x80] {
        num_psv: u8 = 0x40, 4;
        pd: u32 = 0x48, 24;
    }

    pub struct CreateUmemIn[0x180] {
        uid: u16 = 0x10;
        log_page_size: u8 = 0x11b, 5;
        page_offset: u32 = 0x120;
        num_of_mtt: u64 = 0x140;
    }

    pub struct AllocMemicIn[0x100] {
        range_start_addr: u64 = 0x80;
        memic_size: u32 = 0xe0;
    }

    pub struct AllocMemicOut[0x80] {
        memic_start_addr: u64 = 0x40;
    }

    pub struct DeallocMemicIn[0x100] {
        memic_start_addr: u64 = 0x80;
    }

    pub struct SetPpRateLimitIn[0x200] {
        rate_limit_index: u16 = 0x50;
        /// In kb/s.
        rate_limit: u32 = 0x80;
    }

    pub struct QueryFlowCounterIn[0x100] {
        clear: bool = 0xc0;
        num_of_counters: u16 = 0xd0;
        flow_counter_id: u32 = 0xe0;
    }

    pub struct AttachToMcgIn[0x100] {
        qpn: u32 = 0x48, 24;
        multicast_gid: [u8; 16] = 0x80;
    }

    pub struct RmpMailbox[0x880] {
        rmpn: u32 = 0x48, 24;
        modify_lwm: bool = 0xbf;
        state: QueueState = 0x108, 4;
        wq: Wq = 0x280;
    }

    pub struct XrcSrqMailbox[0x880] {
        xrc_srqc: XrcSrqc = 0x80;
    }

    pub struct ArmSrqIn[0x80] {
        xrc_srqn: u32 = 0x48, 24;
        lwm: u16 = 0x70;
    }

    /// For an Ethernet SQ or RQ, whose contexts agree in all that they share.
    pub struct WqMailbox[0x880] {
        current_state: QueueState = 0x40, 4;
        number: u32 = 0x48, 24;
        modify_bitmask: u64 = 0x80;
        ctx: Wqc = 0x100;
    }

    pub struct RqtMailbox[0x880] {
        rqtn: u32 = 0x48, 24;
        rqt_max_size: u16 = 0x1b0;
        rqt_actual_size: u16 = 0x1d0;
    }

    pub struct TirMailbox[0x880] {
        tirn: u32 = 0x48, 24;
        modify_self_lb_en: bool = 0xbb;
        modify_hash: bool = 0xbd;
        ctx: Tirc = 0x100;
    }

    pub struct TisMailbox[0x600] {
        tisn: u32 = 0x48, 24;
        prio: u8 = 0x10c, 4;
        transport_domain: u32 = 0x228, 24;
    }

    pub struct QueryTisOut[0x580] {
        transport_domain: u32 = 0x1a8, 24;
    }

    pub struct FlowTableIn[0x200] {
        op_mod: u16 = 0x30;
        table_type: u8 = 0x80;
        table_id: u32 = 0xa8, 24;
        table_miss_action: u8 = 0xc4, 4;
        level: u8 = 0xc8;
        log_size: u8 = 0xd8;
        table_miss_id: u32 = 0xe8, 24;
    }

    pub struct FlowGroupIn[0x1200] {
        table_id: u32 = 0xa8, 24;
        group_id: u32 = 0xc0;
        start_flow_index: u32 = 0xe0;
        end_flow_index: u32 = 0x120;
        match_outer_headers: bool = 0x1ff;
        outer_headers: MatchSet = 0x200;
        other_criteria: [u8; 448] = 0x400;
    }

    pub struct FteIn[0x1a00] {
        table_id: u32 = 0xa8, 24;
        flow_index: u32 = 0x100;
        group_id: u32 = 0x220;
        flow_tag: u32 = 0x248, 24;
        action: u16 = 0x270;
        destination_list_size: u32 = 0x288, 24;
        flow_counter_list_size: u32 = 0x2a8, 24;
        outer_headers: MatchSet = 0x400;
    }

    pub struct FlowDestination[0x40] {
        destination_type: DestinationType = 0x0;
        destination_id: u32 = 0x8, 24;
    }
}

impl CmdLayout {
    /// With the `sig` that makes all its bytes XOR to 0xff.
    pub fn signed(self) -> Self {
        let sum = self.0.iter().fold(self.sig(), |sum, byte| sum ^ byte);
        self.with_sig(!sum)
    }
}
