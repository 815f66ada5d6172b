//! The contexts and descriptors of the LAN queues.

use firmware_model::little_endian_layout;

little_endian_layout! {
    /// A ring's `base` is in units of 128 bytes.
    pub struct TxContext[128] {
        base: u64 = 4, 57;
        qlen: u32 = 20:1, 13;
        head_wb_addr: u64 = 24;
    }

    pub struct RxContext[32] {
        base: u64 = 4, 57;
        qlen: u32 = 11:1, 13;
        /// In units of 128 bytes.
        dbuff: u16 = 12:6, 7;
        is_descriptor_32: bool = 14:4;
        rxmax: u16 = 21:6, 14;
    }

    pub struct TxData[16] {
        buffer_addr: u64 = 0;
        dtype: u8 = 8, 4;
        eop: bool = 8:4;
        il2tag1: bool = 8:7;
        iipt: u8 = 9:1, 2;
        l4t: u8 = 9:4, 2;
        buf_sz: u16 = 12:2, 14;
        l2tag1: u16 = 14;
    }

    /// A descriptor that goes before a frame's data.
    pub struct TxOffloads[16] {
        ext_ip: u8 = 0, 2;
        /// From the tunnel's UDP header to the inner IP header, in words of two bytes.
        natlen: u8 = 1:4, 7;
        tso: bool = 8:4;
        mss: u16 = 14:2, 14;
    }

    pub struct RxResult[16] {
        l2tag1: u16 = 2;
        rss: u32 = 4;
        dd: bool = 8:0;
        eof: bool = 8:1;
        l2tag1p: bool = 8:2;
        l3l4p: bool = 8:3;
        fltstat: u8 = 9:4, 2;
        ipe: bool = 10:6;
        l4e: bool = 10:7;
        ptype: u8 = 11:6;
        length: u16 = 12:6, 14;
    }
}
