//! Reads work requests.

use firmware_model::Context;
use firmware_model::hook::Step;
use firmware_model::ib::{
    self, Atomic, Destination, Extra, Operation, ReceiveRequest, Remote, SendRequest, Status,
};
use firmware_model::keys::{Segment, Segments};

use super::{PRIVILEGED_PAGE, WQE_SIZE};
use crate::Hca;
use crate::command::limits::MOST_INLINE;
use crate::defs::*;

type Entry = [u8; WQE_SIZE];

/// To the kernel's queues, this key says that an address is a bus address.
const RESERVED_LKEY: u32 = u32::MAX;
/// Ethernet's with a tag, IPv6's, UDP's, the BTH and the DETH.
const LONGEST_HEADERS: usize = 86;

pub fn request_samples() -> Vec<Box<dyn Step>> {
    let is_remote = |kind: WqeType| (WqeType::WRITE_WQE.0..=WqeType::ATOMIC_FA.0).contains(&kind.0);
    ib::request_samples(
        WqeType::ALL
            .iter()
            .filter_map(|&kind| Some((kind.name()?, is_remote(kind)))),
    )
}

#[inline]
fn segments(entry: &Entry, count: usize, page: u32) -> Segments {
    let list = entry[Wqe::SIZE..]
        .as_chunks()
        .0
        .iter()
        .take(count)
        .map(|&sge| Sge(sge));
    list.map(|sge| Segment {
        key: Some(sge.l_key()).filter(|&key| key != RESERVED_LKEY || page != PRIVILEGED_PAGE),
        address: sge.va_or_pa(),
        length: sge.size(),
    })
    .collect()
}

#[inline]
fn listed_segments(entry: &Entry, page: u32) -> Segments {
    segments(
        entry,
        usize::from(Wqe::read(entry).wqe_size()).saturating_sub(Wqe::SIZE / Sge::SIZE),
        page,
    )
}

#[inline]
pub fn receive_request(entry: &Entry, pd: u32, page: u32) -> ReceiveRequest {
    ReceiveRequest {
        tag: ReceiveWqe::read(entry).wr_id(),
        pd,
        segments: listed_segments(entry, page),
        ..ReceiveRequest::default()
    }
}

#[inline]
fn operation(entry: &Entry) -> Option<Operation> {
    let (wqe, atomic) = (Wqe::read(entry), AtomicWqe::read(entry));
    let (extra, remote) = (
        wqe.inv_key_or_imm_data(),
        Remote {
            address: wqe.remote_va(),
            key: wqe.remote_key(),
        },
    );
    let word = Remote {
        address: atomic.remote_va(),
        key: atomic.remote_key(),
    };
    Some(match wqe.wqe_type() {
        WqeType::SEND => Operation::Send(Extra::None),
        WqeType::SEND_W_IMMEAD => Operation::Send(Extra::Immediate(extra)),
        WqeType::SEND_W_INVALID => Operation::Send(Extra::Invalidate(extra)),
        WqeType::WRITE_WQE => Operation::Write(remote, None),
        WqeType::WRITE_W_IMMEAD => Operation::Write(remote, Some(extra)),
        WqeType::READ_WQE => Operation::Read(remote),
        WqeType::ATOMIC_CS => Operation::Atomic(
            word,
            Atomic::CompareSwap {
                compare: atomic.cmp_data(),
                swap: atomic.swap_data(),
            },
        ),
        WqeType::ATOMIC_FA => Operation::Atomic(word, Atomic::FetchAdd(atomic.swap_data())),
        WqeType::LOCAL_INVALID | WqeType::FR_PMR | WqeType::BIND => Operation::Local,
        _ => return None,
    })
}

/// `bnxt_re` has a buffer with one header for each entry of QP1, and runs past it once the queue wraps.
pub fn check_header_buffer(cx: &mut Context, start: &mut Option<u64>, entries: u32, entry: &Entry) {
    let header = Sge::read(&entry[Wqe::SIZE..]).va_or_pa();
    let (offset, size) = (
        header.wrapping_sub(*start.get_or_insert(header)),
        u64::from(entries) * LONGEST_HEADERS as u64,
    );
    if offset >= size {
        cx.warn(format_args!(
            "bnxt_re has written a QP1 header at offset {offset} of a buffer of {size} bytes"
        ));
    }
}

/// A send queue's entry, and where it came from.
pub struct Fetched<'a> {
    pub qpn: u32,
    pub qp: &'a CreateQpIn,
    pub index: u32,
    pub address: u64,
    pub entry: &'a Entry,
}

impl Hca {
    #[inline]
    pub(super) fn send_request(&self, cx: &Context, fetched: &Fetched) -> SendRequest {
        let wqe = Wqe::read(fetched.entry);
        let mut request = SendRequest {
            tag: fetched.index,
            name: wqe.wqe_type().name().unwrap_or("UNKNOWN"),
            operation: Operation::Local,
            segments: Segments::new(),
            signaled: wqe.signal_comp() || fetched.qp.force_completion(),
            solicited: wqe.se(),
            fence: wqe.fences() != 0,
            destination: None,
            xrc_queue: 0,
        };
        if self.decode(cx, fetched, &mut request).is_none() {
            request.operation = Operation::Malformed(Status::LocalQpOperation);
        }
        request
    }

    /// `None` if the entry makes no sense.
    #[inline]
    fn decode(&self, cx: &Context, fetched: &Fetched, request: &mut SendRequest) -> Option<()> {
        let &Fetched {
            qpn,
            qp,
            address,
            entry,
            ..
        } = fetched;
        let wqe = Wqe::read(entry);
        request.operation = operation(entry)?;
        match request.operation {
            Operation::Local => return Some(()),
            // The kernel gives no size for an atomic.
            Operation::Atomic(..) => request.segments = segments(entry, 1, qp.dpi()),
            operation if wqe.inline() && !operation.fetches() => request.segments.push(Segment {
                key: None,
                address: address.wrapping_add(Wqe::SIZE as u64),
                length: Some(wqe.length()).filter(|&length| length <= MOST_INLINE)?,
            }),
            _ => request.segments = listed_segments(entry, qp.dpi()),
        }
        match qp.qp_type() {
            QpType::RC => {}
            QpType::QP1 => {
                // The first buffer holds the headers, which the driver has built.
                let first = *request
                    .segments
                    .first()
                    .filter(|first| first.key.is_none())?;
                let mut headers = [0; LONGEST_HEADERS];
                let headers = headers.get_mut(..first.length as usize)?;
                cx.memory.read(first.address, headers).ok()?;
                let (destination, extra) = self.port.read_datagram_headers(headers)?;
                request.segments.remove(0);
                (request.destination, request.operation) =
                    (Some(destination), Operation::Send(extra));
            }
            _ => {
                let ah = self
                    .roce
                    .ahs
                    .get(wqe.avid())
                    .filter(|ah| ah.pd_id() == qp.pd_id())?;
                request.destination = Some(Destination {
                    path: ah.path(qpn),
                    qp: wqe.dst_qp(),
                    qkey: wqe.q_key(),
                    ..Destination::default()
                });
            }
        }
        Some(())
    }
}
