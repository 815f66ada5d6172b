//! The card's codes for what the transport reports.

use firmware_model::ib::Status;
use firmware_model::iwarp::{Event, Failure, Source, TcpState};
use firmware_model::keys::{KeyError, Keys};

use crate::defs::*;

pub(super) fn tcp_state_code(state: TcpState) -> u8 {
    match state {
        TcpState::Closed => 1,
        TcpState::Established => 5,
        TcpState::CloseWait => 6,
        TcpState::FinWait1 => 7,
        TcpState::LastAck => 9,
        TcpState::FinWait2 => 10,
    }
}

pub(super) fn event_code(event: Event, keys: &Keys, pd: u32) -> (AeCode, AeSource) {
    let code = match event {
        Event::FinReceived => AeCode::LLP_FIN_RECEIVED,
        Event::Closed => AeCode::LLP_CLOSE_COMPLETE,
        Event::ResetReceived => AeCode::LLP_CONNECTION_RESET,
        Event::ResetSent => AeCode::RESET_SENT,
        Event::TerminateReceived => AeCode::LLP_TERMINATE_RECEIVED,
        Event::TerminateSent => AeCode::TERMINATE_SENT,
        Event::PeerIsSilent => AeCode::LLP_DOUBT_REACHABILITY,
        Event::Failed(failure, source) => return (failure_code(failure, keys, pd), source.into()),
    };
    (code, AeSource::RSVD)
}

fn failure_code(failure: Failure, keys: &Keys, pd: u32) -> AeCode {
    let key = |stag: u32| keys.get(stag >> 8).map(|(key, _)| key);
    match failure {
        Failure::Card(code) => AeCode(code),
        Failure::Key(KeyError::Invalid(stag)) => match key(stag) {
            None => AeCode::AMP_UNALLOCATED_STAG,
            Some(key) if key.valid => AeCode::AMP_BAD_STAG_KEY,
            Some(_) => AeCode::AMP_INVALID_STAG,
        },
        Failure::Key(KeyError::Foreign(stag)) if key(stag).is_some_and(|key| key.pd == pd) => {
            AeCode::AMP_BAD_QP
        }
        Failure::Key(KeyError::Foreign(_)) => AeCode::AMP_BAD_PD,
        Failure::Key(KeyError::Denied(_))
        | Failure::Request(Status::LocalAccess | Status::RemoteAccess) => {
            AeCode::AMP_RIGHTS_VIOLATION
        }
        Failure::Key(KeyError::OutOfBounds(_)) | Failure::Request(Status::LocalProtection) => {
            AeCode::AMP_BOUNDS_VIOLATION
        }
        Failure::Request(Status::LocalQpOperation) => AeCode::WQE_UNEXPECTED_OPCODE,
        Failure::Request(Status::WindowBind) => AeCode::AMP_MWBIND_INVALID_BOUNDS,
        Failure::TooLong | Failure::Request(Status::LocalLength) => {
            AeCode::DDP_UBE_DDP_MESSAGE_TOO_LONG_FOR_AVAILABLE_BUFFER
        }
        Failure::RetriesExceeded | Failure::Request(Status::RetriesExceeded) => {
            AeCode::LLP_TOO_MANY_RETRIES
        }
        Failure::Key(_) | Failure::Request(_) => AeCode::LCE_QP_CATASTROPHIC,
        Failure::ReadsForbidden => AeCode::RDMA_READ_WHILE_ORD_ZERO,
        Failure::TooManyReads => AeCode::IB_RREQ_AND_Q1_FULL,
        Failure::NoBuffer => AeCode::DDP_UBE_INVALID_MSN_NO_BUFFER_AVAILABLE,
        Failure::TooShort => AeCode::LLP_SEGMENT_TOO_SMALL,
        Failure::Crc => AeCode::LLP_RECEIVED_MPA_CRC_ERROR,
        Failure::DdpVersion => AeCode::DDP_UBE_INVALID_DDP_VERSION,
        Failure::RdmapVersion => AeCode::RDMAP_ROE_INVALID_RDMAP_VERSION,
        Failure::Opcode => AeCode::RDMAP_ROE_UNEXPECTED_OPCODE,
        Failure::Queue => AeCode::DDP_UBE_INVALID_QN,
        Failure::Msn => AeCode::DDP_INVALID_MSN_GAP_IN_MSN,
        Failure::Offset => AeCode::DDP_UBE_INVALID_MO,
    }
}

impl From<Source> for AeSource {
    fn from(source: Source) -> Self {
        match source {
            Source::SendQueue => Self::SQ,
            Source::ReceiveQueue => Self::RQ,
            Source::Responding => Self::OUT_RR,
            // The driver drops an event of most kinds if it has no source.
            Source::Placing | Source::Connection => Self::IN_RR_WR,
        }
    }
}

impl From<Status> for FlushCode {
    fn from(status: Status) -> Self {
        match status {
            Status::Flushed => Self::GENERAL_ERR,
            Status::LocalProtection => Self::PROT_ERR,
            Status::RemoteAccess => Self::REM_ACCESS_ERR,
            Status::LocalQpOperation => Self::LOC_QP_OP_ERR,
            Status::RemoteOperation => Self::REM_OP_ERR,
            Status::LocalLength => Self::LOC_LEN_ERR,
            Status::RetriesExceeded => Self::RETRY_EXC_ERR,
            Status::WindowBind => Self::MW_BIND_ERR,
            Status::RemoteInvalidRequest => Self::REM_INV_REQ_ERR,
            _ => Self::FATAL_ERR,
        }
    }
}
