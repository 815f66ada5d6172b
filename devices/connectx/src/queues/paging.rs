//! On-demand paging: the events that ask the driver for pages, and its answer.

use firmware_model::Context;
use firmware_model::ib::{PageFault, Side};

use super::tags;
use crate::defs::*;
use crate::{ConnectX, Hca};

// The bits of a fault's type. With none, it is in a WQE of a shared queue.
const REQUESTER: u8 = 1 << 0;
const WRITE: u8 = 1 << 1;
const RDMA: u8 = 1 << 2;

impl Hca {
    /// Returns whether the driver listens. The token is the engine's number for the QP.
    pub(super) fn ask_for_pages(&mut self, cx: &mut Context, qpn: u32, fault: PageFault) -> bool {
        let eqe = Eqe::of_type(EventType::PAGE_FAULT).with_number(qpn);
        let in_wqe = |pftype, index: u32| {
            eqe.with_pftype(pftype)
                .with_wqe_index(index as u16)
                .with_token(qpn)
        };
        let eqe = match fault {
            // The driver finds the pages through a WQE, and a tag's buffer is in none.
            PageFault::Receive(request) if tags::is_tagged(request) => return false,
            PageFault::Send(_) if self.qps.get(&qpn).is_none_or(|qp| qp.sq.is_none()) => {
                return false;
            }
            PageFault::Send(request) if request.operation.fetches() => {
                in_wqe(REQUESTER | WRITE, request.tag)
            }
            PageFault::Send(request) => in_wqe(REQUESTER, request.tag),
            PageFault::Receive(request) => match request.shared {
                Some(srqn) => in_wqe(0, request.tag).with_number(srqn),
                None => in_wqe(WRITE, request.tag),
            },
            PageFault::Remote {
                remote,
                length,
                is_write,
            } => (eqe.with_is_rdma_fault(true))
                .with_pftype(if is_write { RDMA | WRITE } else { RDMA })
                .with_r_key(remote.key)
                .with_rdma_va(remote.address)
                .with_rdma_op_len(length),
        };
        self.eqs.raise(cx, eqe);
        self.eqs.subscriber(EventType::PAGE_FAULT).is_some()
    }
}

impl ConnectX {
    pub(crate) fn resume_after_fault(
        &mut self,
        cx: &mut Context,
        input: PageFaultResumeIn,
    ) -> Outcome {
        let side = if input.is_requester() {
            Side::Requester
        } else {
            Side::Responder
        };
        (self.engine).pages_came(cx, &mut self.hca, input.fault_token(), side, input.error());
        done()
    }
}
