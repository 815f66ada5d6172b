//! Builds completion entries.

use firmware_model::ib::roce::Encapsulation;
use firmware_model::ib::{Extra, ReceiveRequest, Received, Route, Status};

use crate::defs::*;

impl Cqe {
    /// `next` is the index after the last request that it covers.
    #[inline]
    pub(super) fn of_send(handle: u64, next: u32) -> Self {
        Self(
            RequesterCqe::default()
                .with_qp_handle(handle)
                .with_sq_cons_idx(next as u16)
                .0,
        )
    }

    /// Tells the driver to flush the requests from these indexes on by itself.
    pub(super) fn terminal(handle: u64, next_send: u32, next_receive: u32) -> Self {
        let entry =
            RequesterCqe(Self::of_send(handle, next_send).0).with_rq_cons_idx(next_receive as u16);
        Self(entry.0).with_cqe_type(CqeType::TERMINAL)
    }

    #[inline]
    pub(super) fn of_receive(
        qp: &CreateQpIn,
        request: &ReceiveRequest,
        result: Result<Received, Status>,
    ) -> Self {
        let blank = ResponderCqe::default()
            .with_qp_handle(qp.qp_handle())
            .with_srq(request.shared.is_some())
            .with_srq_or_rq_wr_id(request.tag);
        let (kind, describe): (_, fn(ResponderCqe, &Received) -> [u8; Self::SIZE]) =
            match qp.qp_type() {
                QpType::RC => (CqeType::RES_RC, |entry, received| {
                    with_message(entry, received).0
                }),
                QpType::QP1 => (CqeType::RES_RAWETH_QP1, with_frame),
                _ => (CqeType::RES_UD, with_datagram),
            };
        match result {
            Ok(received) => Self(describe(blank, &received)).with_cqe_type(kind),
            Err(status) => Self(blank.0).with_cqe_type(kind).failed(status),
        }
    }

    /// The two sides number their statuses differently.
    pub(super) fn failed(self, status: Status) -> Self {
        let (of_requester, of_responder) = match status {
            Status::BadResponse => (0x1, 0x4),
            Status::LocalLength => (0x2, 0x2),
            Status::LocalQpOperation => (0x3, 0x4),
            Status::LocalProtection => (0x4, 0x3),
            Status::LocalAccess => (0x4, 0x1),
            Status::WindowBind => (0x5, 0x5),
            Status::RemoteInvalidRequest => (0x6, 0x6),
            Status::RemoteAccess => (0x7, 0x1),
            Status::RemoteOperation => (0x8, 0x4),
            Status::RnrRetriesExceeded => (0x9, 0x4),
            Status::RetriesExceeded => (0xa, 0x4),
            Status::Flushed => (0xb, 0x7),
        };
        self.with_status(if self.cqe_type() == CqeType::REQ {
            of_requester
        } else {
            of_responder
        })
    }
}

#[inline]
fn with_message(entry: ResponderCqe, received: &Received) -> ResponderCqe {
    let entry = entry
        .with_length(received.length)
        .with_rdma(received.is_write);
    match received.extra {
        Extra::None => entry,
        Extra::Immediate(data) => entry.with_imm(true).with_imm_data_or_inv_r_key(data),
        Extra::Invalidate(key) => entry.with_inv(true).with_imm_data_or_inv_r_key(key),
    }
}

fn with_datagram(entry: ResponderCqe, received: &Received) -> [u8; Cqe::SIZE] {
    let Route::Roce(route) = received.route else {
        return entry.0;
    };
    let entry = with_message(entry, received)
        .with_src_mac(route.source_mac)
        .with_src_qp_low(received.source_qp as u16)
        .with_src_qp_high((received.source_qp >> 16) as u8)
        .with_meta_format_vlan(route.vlan.is_some())
        .with_cfa_metadata(route.vlan.map_or(0, |tag| tag.control()))
        .with_roce_ip_ver(match route.encapsulation {
            Encapsulation::V1 => NetworkType::ROCEV1,
            Encapsulation::V2Ipv4 => NetworkType::ROCEV2_IPV4,
            Encapsulation::V2Ipv6 => NetworkType::ROCEV2_IPV6,
        });
    entry.0
}

/// The driver tells RoCE v2 from v1 by whether checksums were checked.
fn with_frame(entry: ResponderCqe, received: &Received) -> [u8; Cqe::SIZE] {
    const ITYPE_ROCE: u8 = 5;
    let Route::Roce(route) = received.route else {
        return entry.0;
    };
    let (is_v2, tag) = (
        route.encapsulation != Encapsulation::V1,
        route.vlan.unwrap_or_default(),
    );
    let entry = (RawCqe(entry.0)
        .with_length(received.length as u16)
        .with_itype(ITYPE_ROCE))
    .with_ip_cs_calc(is_v2)
    .with_l4_cs_calc(is_v2)
    .with_is_ipv6(route.encapsulation == Encapsulation::V2Ipv6)
    .with_meta_format_vlan(route.vlan.is_some())
    .with_vlan_tci(tag.control())
    .with_vlan_tpid(tag.ethertype());
    entry.0
}
