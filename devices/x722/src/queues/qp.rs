//! The commands on queue pairs: the driver moves each through its states, and flushes it.

use bytes::Bytes;
use firmware_model::Context;
use firmware_model::contract::Id;
use firmware_model::ethernet::{ETHERTYPE_CUSTOMER_VLAN, VlanTag};
use firmware_model::iwarp::{Failure, Flow, Offload, Order};
use firmware_model::keys::{Access, Claim};
use firmware_model::memory::GuestMemory;
use firmware_model::trace::{Readings, readings, text};

use super::Hca;
use crate::X722;
use crate::defs::*;
use crate::events::Event;
use crate::ring::Ring;

/// MPA's header, the depths of reads, and the most private data.
const LONGEST_REPLY: u32 = 24 + 512;

pub(super) struct Qp {
    pub kind: QpType,
    pub state: QpState,
    /// As the last event gave it.
    pub tcp_state: u8,
    pub context: QpContext,
    pub sq: Ring,
    pub rq: Ring,
    pub shadow: u64,
    /// What the card last wrote there.
    pub shadow_tail: u32,
}

impl Qp {
    /// The buffer through which the card and the driver exchange a bad frame and a Terminate.
    pub fn q2(&self) -> u64 {
        self.context.q2addr() << 8
    }

    #[inline]
    pub fn cqe(&self, qpn: u32, op: OpType, index: u32) -> (u32, Cqe) {
        let is_send = op != OpType::REC;
        let cqn = if is_send {
            self.context.txcqnum()
        } else {
            self.context.rxcqnum()
        };
        let cqe = Cqe::default()
            .with_qpctx(self.context.qpcompctx())
            .with_qpid(qpn);
        (cqn, cqe.with_op(op).with_sq(is_send).with_wqeidx(index))
    }

    pub fn aeqe(&self, qpn: u32, code: AeCode, source: AeSource) -> Aeqe {
        Aeqe::default()
            .with_compctx(self.context.qpcompctx())
            .with_qpcqid(qpn)
            .with_aecode(code)
            .with_aesrc(source)
            .with_iwstate(self.state)
            .with_tcpstate(self.tcp_state)
    }

    /// The command's length field is too narrow, so the flags say which headers it quotes.
    fn terminate(&self, memory: &GuestMemory) -> Result<Bytes, Refusal> {
        let bytes: [u8; 52] = memory
            .read_array(self.q2())
            .map_err(|_| Reason::BadParameter)?;
        let ddp_header = if bytes[6] & 0x80 != 0 { 14 } else { 18 };
        let quoted = [(0x80, 2), (0x40, ddp_header), (0x20, 28)].into_iter();
        let quoted: usize = quoted
            .filter(|(flag, _)| bytes[2] & flag != 0)
            .map(|(_, size)| size)
            .sum();
        Ok(Bytes::copy_from_slice(&bytes[..4 + quoted]))
    }

    /// Passes over all that is posted, and says whether there was anything.
    fn skip_sends(&mut self, memory: &GuestMemory) -> bool {
        // Slot 0 is the connection's own, even if there never was one.
        if self.kind == QpType::IWARP && self.tcp_state == 0 && self.sq.next == 0 {
            self.sq.advance(1);
        }
        let posted = (0..self.sq.entries).map_while(|_| self.take_send(memory).ok()?);
        posted.count() > 0
    }

    fn skip_receives(&mut self, memory: &GuestMemory) -> bool {
        let posted = (0..self.rq.entries).map_while(|_| self.next_receive(memory).ok()?);
        posted.count() > 0
    }
}

fn read_context(memory: &GuestMemory, input: QpCommand) -> Result<QpContext, Refusal> {
    Ok(QpContext(
        memory
            .read_array(input.qpctx())
            .map_err(|_| Reason::BadParameter)?,
    ))
}

impl Hca {
    fn offload(&self, context: &QpContext) -> Offload {
        let address = |ip, port| (ip_address(ip, context.ipv4()), port).into();
        let tag = VlanTag::default().with_ethertype(ETHERTYPE_CUSTOMER_VLAN);
        let (local, neighbours) = (&self.addresses.local, &self.addresses.neighbours);
        Offload {
            flow: Flow {
                source_mac: local
                    .get(&context.srcmacaddridx())
                    .copied()
                    .unwrap_or_default(),
                destination_mac: neighbours
                    .get(&context.arpidx())
                    .copied()
                    .unwrap_or_default(),
                vlan: context
                    .insertvlantag()
                    .then(|| tag.with_control(context.vlantag())),
                source: address(context.local_ipaddr(), context.srcportnum()),
                destination: address(context.destipaddr(), context.destportnum()),
                traffic_class: context.tos(),
                hop_limit: context.ttl(),
            },
            mss: context.sndmss(),
            send_next: context.sndnxt(),
            send_window: context.sndwnd(),
            send_scale: context.sndscale(),
            receive_next: context.rcvnxt(),
            receive_window: context.rcvwnd(),
            receive_scale: context.rcvscale(),
            retries: context.rexmit_thresh(),
            outbound_reads: context.ordsize(),
            inbound_reads: [4, 16, 64, 128][usize::from(context.irdsize())],
            pd: context.pdidx(),
        }
    }

    /// On the passive side, slot 0 has the MPA reply.
    fn take_reply(&mut self, memory: &GuestMemory, qpn: u32) -> Result<Option<Bytes>, Refusal> {
        let qp = exists(self.qps.get_mut(qpn))?;
        let Some(wqe) = qp.peek_send(memory).ok().flatten().filter(Wqe::streammode) else {
            return Ok(None);
        };
        qp.sq.advance(1);
        let (segment, pd) = (qp.segment(wqe.fragment()), Some(qp.context.pdidx()));
        require(segment.length <= LONGEST_REPLY)?;
        let claim = Claim {
            pd,
            qp: qpn,
            access: Access::LOCAL_READ,
        };
        let reply = self
            .stags
            .keys
            .gather(memory, claim, &[segment], 0, segment.length as usize);
        Ok(Some(reply.map_err(|_| Reason::BadParameter)?.to_bytes()))
    }
}

impl X722 {
    pub(crate) fn inspect_qp(&self, qpn: u32) -> Option<Readings> {
        let qp = self.hca.qps.get(qpn)?;
        let mut state = readings([
            ("type", text(format_args!("{:?}", qp.kind))),
            ("state", text(format_args!("{:?}", qp.state))),
        ]);
        state.extend(self.engine.inspect(qpn).into_iter().flatten());
        Some(state)
    }

    pub(crate) fn create_qp(&mut self, cx: &mut Context, input: QpCommand) -> Outcome {
        let (qpn, context) = (input.qpid(), read_context(cx.memory, input)?);
        if input.qptype().name().is_none() {
            return Err(Refusal::unadvertised("this type of QP"));
        }
        let cqs = [context.txcqnum(), context.rxcqnum()];
        require(cqs.iter().all(|&cqn| self.hca.cqs.get(cqn).is_some()) && context.sqsize() <= 13)?;
        let ring = |address, size: u8, log_slots: u8| {
            let bytes = (4 * Wqe::SIZE as u64) << size;
            let place = self.hca.page_lists.place(
                cx.memory,
                address,
                input.vq().then_some(address),
                bytes,
            )?;
            Ring::new(place, 4 << size >> log_slots, Wqe::SIZE << log_slots)
        };
        let (sq, rq) = (
            ring(context.sqaddr(), context.sqsize(), 0)?,
            ring(context.rqaddr(), context.rqsize(), context.rqwqesize())?,
        );
        let pages: Vec<_> = sq.pages().chain(rq.pages()).collect();
        let qp = Qp {
            kind: input.qptype(),
            state: input.nextiwstate(),
            tcp_state: 0,
            context,
            sq,
            rq,
            shadow: input.shadow(),
            shadow_tail: 0,
        };
        // The driver reuses the number of a queue that it failed to destroy.
        self.hca.qps.remove(qpn);
        self.engine.destroy(qpn);
        require(self.hca.qps.insert_at(qpn, Box::new(qp)))?;
        cx.created(
            Id::new("QP", qpn),
            "CREATE_QP",
            &cqs.map(|cqn| Id::new("CQ", cqn)),
            pages,
        );
        done()
    }

    pub(crate) fn destroy_qp(&mut self, cx: &mut Context, qpn: u32) -> Outcome {
        exists(self.hca.qps.remove(qpn))?;
        self.hca.exception_qp.take_if(|&mut it| it == qpn);
        self.engine.destroy(qpn);
        cx.destroyed(Id::new("QP", qpn));
        done()
    }

    pub(crate) fn order(&mut self, cx: &mut Context, qpn: u32, order: Order) {
        self.engine.order(cx, &mut self.hca, qpn, order);
    }

    /// Events and commands cross, so a move towards the error state is always legal.
    pub(crate) fn modify_qp(&mut self, cx: &mut Context, input: QpCommand) -> Outcome {
        let (qpn, wanted) = (input.qpid(), input.nextiwstate());
        let qp = exists(self.hca.qps.get_mut(qpn))?;
        let is_fresh = qp.tcp_state == 0 && qp.state.0 <= QpState::IDLE.0;
        match wanted {
            QpState::IDLE | QpState::RTS if !is_fresh => return Err(Reason::BadQpState.into()),
            QpState::RTS => return self.connect(cx, input),
            _ => require(wanted.name().is_some())?,
        }
        qp.state = QpState(qp.state.0.max(wanted.0));
        let mut orders = Vec::new();
        match wanted {
            QpState::CLOSING => orders.push(Order::Close),
            QpState::TERMINATE => {
                if !input.dont_send_term() {
                    orders.push(Order::Terminate(qp.terminate(cx.memory)?));
                }
                orders.extend((!input.dont_send_fin()).then_some(Order::Close));
            }
            QpState::ERROR if input.resetcon() => orders.push(Order::Abort),
            QpState::ERROR => orders.push(Order::Forget),
            _ => {}
        }
        orders
            .into_iter()
            .for_each(|order| self.order(cx, qpn, order));
        done()
    }

    fn connect(&mut self, cx: &mut Context, input: QpCommand) -> Outcome {
        const ESTABLISHED: u8 = 5;
        let (qpn, context) = (input.qpid(), read_context(cx.memory, input)?);
        require(input.toectxvalid() && context.sndmss() >= Offload::LEAST_MSS)?;
        if context.sndmarkers() || context.rcvmarkers() {
            return Err(Refusal::gap("MPA markers"));
        }
        let qp = exists(
            self.hca
                .qps
                .get_mut(qpn)
                .filter(|qp| qp.kind == QpType::IWARP),
        )?;
        (qp.context, qp.state, qp.tcp_state) = (context, QpState::RTS, ESTABLISHED);
        let (offload, reply) = (
            self.hca.offload(&context),
            self.hca.take_reply(cx.memory, qpn)?,
        );
        self.hca.addresses.forget(&offload.flow);
        self.engine.connect(cx, &mut self.hca, qpn, offload, reply);
        if !self
            .hca
            .addresses
            .neighbours
            .contains_key(&context.arpidx())
        {
            self.order(
                cx,
                qpn,
                Order::Fail(Failure::Card(AeCode::INVALID_ARP_ENTRY.0)),
            );
        }
        done()
    }

    /// One completion stands for all that is left in a queue. The result says which queues had any.
    pub(crate) fn flush(&mut self, cx: &mut Context, input: FlushCommand) -> Outcome {
        let (qpn, engine) = (input.qpid(), &mut self.engine);
        let qp = exists(self.hca.qps.get_mut(qpn))?;
        let has_sends = input.flushsq() && engine.flush_sends(qpn) | qp.skip_sends(cx.memory);
        let has_receives =
            input.flushrq() && engine.flush_receive(qpn) | qp.skip_receives(cx.memory);
        let queues = [
            (
                has_sends,
                qp.cqe(qpn, OpType::NOP, qp.sq.next),
                (input.sqmjerr(), input.sqmnerr()),
            ),
            (
                has_receives,
                qp.cqe(qpn, OpType::REC, 0),
                (input.rqmjerr(), input.rqmnerr()),
            ),
        ];
        let aeqe = qp.aeqe(qpn, AeCode(input.aecode()), AeSource(input.aesource()));
        for (_, (cqn, cqe), codes) in queues.into_iter().filter(|it| it.0) {
            let (major, minor) = if input.userflcode() {
                codes
            } else {
                (FLUSH_MAJOR_ERR, FlushCode::GENERAL_ERR.0)
            };
            self.hca.complete(
                cx,
                cqn,
                cqe.with_error(true).with_majerr(major).with_minerr(minor),
            );
        }
        if input.generate_ae() {
            self.hca.post_event(cx, Event::Asynchronous(aeqe));
        }
        let flushed = match (has_sends, has_receives) {
            (false, false) => 0,
            (false, true) => 2,
            (true, false) => 3,
            (true, true) => 4,
        };
        Ok(Returned::default().with_min_err_code(flushed).into())
    }
}
