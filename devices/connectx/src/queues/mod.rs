//! The RDMA queues and keys, and the rings that Ethernet queues share with them.

mod adapter;
pub mod cq;
mod dct;
pub mod mkey;
mod paging;
pub mod qp;
mod rendezvous;
pub mod signature;
pub mod srq;
mod tags;
pub mod wq;

use firmware_model::mellanox::addresses;
use firmware_model::ring::PageList;

/// The buffer of a queue. Its context gives the page size in 4 KiB, and the offset in 64ths of a page.
pub fn page_list(list: &[u8], log_page_size: u8, page_offset: u8) -> PageList {
    let page_shift = (log_page_size & 0x1f) + 12;
    let pages = addresses(list).map(|address| address & !0xfff).collect();
    PageList {
        pages,
        page_shift,
        offset: u64::from(page_offset) << (page_shift - 6),
    }
}
