//! The commands on queue pairs, which keep each QP's context and the engine's view of it in step.

use firmware_model::Context;

use firmware_model::ib::{self, Attributes, Gid, Migration, Path, Service, Transition};
use firmware_model::keys::Access;

use super::page_list;
use super::rendezvous::Rendezvous;
use super::wq::{ReceiveFormat, ReceiveQueue, SendQueue};
use crate::ConnectX;
use crate::command::capabilities::{LOG_MESSAGE, LOG_READS};
use crate::command::created;
use crate::defs::*;

pub struct Qp {
    pub context: Qpc,
    /// The context as it was made, to which a reset returns.
    created: Box<Qpc>,
    pub sq: Option<SendQueue>,
    pub rq: Option<ReceiveQueue>,
    /// A block was bad, and the QP has `drain_sigerr`.
    pub stops_at_fence: bool,
    /// In place of a send queue.
    pub(super) rendezvous: Option<Box<Rendezvous>>,
}

impl Qpc {
    /// The driver's own QP for UMRs has none.
    pub(crate) fn protection_domain(&self) -> Option<u32> {
        (self.st() != ServiceType::REG_UMR).then(|| self.pd())
    }

    pub(super) fn migrated(self) -> Self {
        (self.with_primary_address_path(self.secondary_address_path()))
            .with_pm_state(PathState::MIGRATED)
    }

    fn migration(&self) -> Migration {
        let alternate = path(&self.secondary_address_path());
        match self.pm_state() {
            PathState::REARM if alternate.dlid != 0 => Migration::Rearm(alternate),
            PathState::ARMED if alternate.dlid != 0 => Migration::Armed(alternate),
            _ => Migration::Migrated,
        }
    }
}

/// Each transition sends a whole context. Only its own fields and those in the mask count.
fn merge(mut qpc: Qpc, transition: Transition, new: &Qpc, mut mask: u32) -> Result<Qpc, Refusal> {
    let (mut path, new_path) = (qpc.primary_address_path(), new.primary_address_path());
    match transition {
        Transition::ResetToInit => {
            use optpar::*;
            mask |= RRE
                | RAE
                | RWE
                | PKEY_INDEX
                | Q_KEY
                | PM_STATE
                | OPTPAR_PRI_PORT
                | OPTPAR_COUNTER_SET_ID;
        }
        Transition::InitToRtr => {
            require((1..=5).contains(&new.mtu()) && new.log_msg_max() <= LOG_MESSAGE)?;
            require(new.log_rra_max() <= LOG_READS)?;
            mask |= optpar::RNR_TIMEOUT;
            path = new_path
                .with_pkey_index(path.pkey_index())
                .with_vhca_port_num(path.vhca_port_num());
            qpc = (qpc.with_mtu(new.mtu()).with_log_msg_max(new.log_msg_max()))
                .with_remote_qpn(new.remote_qpn())
                .with_next_rcv_psn(new.next_rcv_psn())
                .with_log_rra_max(new.log_rra_max());
        }
        Transition::RtrToRts => {
            require(new.log_sra_max() <= LOG_READS)?;
            path.set_ack_timeout(new_path.ack_timeout());
            qpc = (qpc
                .with_retry_count(new.retry_count())
                .with_rnr_retry(new.rnr_retry()))
            .with_next_send_psn(new.next_send_psn())
            .with_log_sra_max(new.log_sra_max());
        }
        Transition::InitToInit if mask & OPTPAR_DRAIN_SIGERR != 0 => {
            qpc.set_drain_sigerr(new.drain_sigerr());
        }
        Transition::ToError | Transition::ToReset => mask = 0,
        _ => {}
    }
    let old = qpc.with_primary_address_path(path);
    let from = |bit: u32| if mask & bit == 0 { &old } else { new };
    path.set_pkey_index(from(optpar::PKEY_INDEX).primary_address_path().pkey_index());
    path.set_vhca_port_num(from(OPTPAR_PRI_PORT).primary_address_path().vhca_port_num());
    Ok(qpc
        .with_primary_address_path(path)
        .with_secondary_address_path(from(optpar::ALT_ADDR_PATH).secondary_address_path())
        .with_rre(from(optpar::RRE).rre())
        .with_rae(from(optpar::RAE).rae())
        .with_rwe(from(optpar::RWE).rwe())
        .with_q_key(from(optpar::Q_KEY).q_key())
        .with_min_rnr_nak(from(optpar::RNR_TIMEOUT).min_rnr_nak())
        .with_pm_state(from(optpar::PM_STATE).pm_state())
        .with_counter_set_id(from(OPTPAR_COUNTER_SET_ID).counter_set_id()))
}

fn path(ads: &Ads) -> Path {
    Path {
        vlan_id: None,
        gid_index: ads.src_addr_index(),
        destination_mac: ads.rmac(),
        destination_gid: Gid(ads.rgid_rip()),
        priority: ads.eth_prio(),
        traffic_class: ads.tclass(),
        flow_label: ads.flow_label(),
        hop_limit: ads.hop_limit(),
        udp_source_port: ads.udp_sport(),
        dlid: ads.rlid(),
        source_path_bits: ads.mlid(),
        service_level: ads.sl(),
        has_grh: ads.grh(),
    }
}

pub(super) fn attributes(qpc: &Qpc) -> Result<Attributes, Refusal> {
    let service = match qpc.st() {
        ServiceType::RC | ServiceType::REG_UMR => Service::Rc,
        ServiceType::UC => Service::Uc,
        service if service.is_datagram() => Service::Ud,
        ServiceType::XRC => Service::Xrc,
        ServiceType::DCI => Service::Dc,
        _ => return Err(Status::BAD_PARAM_ERR.into()),
    };
    let receive_queue = match qpc.rq_type() {
        _ if service == Service::Xrc => ib::ReceiveQueue::XrcDomain(qpc.xrcd()),
        _ if service == Service::Dc => ib::ReceiveQueue::None,
        RqType::NON_ZERO_RQ => ib::ReceiveQueue::Own,
        RqType::SRQ_RQ => ib::ReceiveQueue::Shared(qpc.srqn_rmpn_xrqn()),
        RqType::ZERO_LEN_RQ => ib::ReceiveQueue::None,
        _ => return Err(Status::BAD_PARAM_ERR.into()),
    };
    let ads = qpc.primary_address_path();
    Ok(Attributes {
        service,
        pd: qpc.protection_domain(),
        receive_queue,
        access: Access::of_bits([false, false, qpc.rre(), qpc.rwe(), qpc.rae()]),
        path: path(&ads),
        mtu: 128 << qpc.mtu(),
        longest_message: 1 << qpc.log_msg_max(),
        remote_qp: qpc.remote_qpn(),
        special: match qpc.st() {
            ServiceType::QP0 => Some(ib::SMI_QP),
            ServiceType::QP1 => Some(ib::GSI_QP),
            _ => None,
        },
        pkey_index: ads.pkey_index(),
        qkey: qpc.q_key(),
        send_psn: qpc.next_send_psn(),
        receive_psn: qpc.next_rcv_psn(),
        ack_timeout: ads.ack_timeout(),
        retry_count: qpc.retry_count(),
        rnr_retry: qpc.rnr_retry(),
        min_rnr_timer: qpc.min_rnr_nak(),
        initiator_depth: 1 << qpc.log_sra_max(),
        responder_depth: 1 << qpc.log_rra_max(),
        block_multicast_loopback: qpc.block_lb_mc(),
        receives_frames: false,
        counter_set: qpc.counter_set_id(),
        access_key: 0,
        migration: qpc.migration(),
    })
}

impl ConnectX {
    pub(crate) fn create_qp(&mut self, context: Qpc, pages: &[u8]) -> Outcome {
        let (hca, attributes) = (&mut self.hca, attributes(&context)?);
        attributes
            .pd
            .map(|pd| exists(hca.pds.get(pd)))
            .transpose()?;
        hca.cqs.check(context.cqn_snd())?;
        hca.cqs.check(context.cqn_rcv())?;
        if let ib::ReceiveQueue::Shared(srqn) = attributes.receive_queue {
            exists(hca.srqs.get(srqn))?;
        }

        // The send ring follows the receive ring in one buffer.
        let mut buffer = page_list(pages, context.log_page_size(), context.page_offset());
        let (record, format) = (
            context.dbr_addr(),
            ReceiveFormat::cyclic(context.wq_signature()),
        );
        let rq = (attributes.receive_queue == ib::ReceiveQueue::Own)
            .then(|| {
                ReceiveQueue::new(
                    buffer.clone(),
                    context.log_rq_size(),
                    context.log_rq_stride() + 4,
                    record,
                    format,
                )
            })
            .transpose()?;
        buffer.offset += rq.as_ref().map_or(0, ReceiveQueue::size);
        let sq = (!context.no_sq())
            .then(|| SendQueue::new(buffer, context.log_sq_size(), record))
            .transpose()?;

        let qpn = self
            .engine
            .create(None, attributes)
            .ok_or(Status::LIM_ERR)?;
        hca.qps.insert(
            qpn,
            Qp {
                context,
                created: Box::new(context),
                rendezvous: (context.offloads_rendezvous() && sq.is_none()).then(Box::default),
                sq,
                rq,
                stops_at_fence: false,
            },
        );

        created(Some(qpn))
    }

    pub(crate) fn destroy_qp(&mut self, qpn: u32) -> Outcome {
        exists(self.hca.qps.remove(&qpn))?;
        self.engine.destroy(qpn);
        self.hca.groups.detach(None, qpn);
        done()
    }

    pub(crate) fn modify_qp(
        &mut self,
        cx: &mut Context,
        transition: Transition,
        input: &QpMailbox,
    ) -> Outcome {
        let qpn = input.qpn();
        let (qp, live) = (
            exists(self.hca.qps.get_mut(&qpn))?,
            exists(self.engine.get(qpn))?,
        );
        let next = next_state(qpn, transition, live.state())?;
        let was_armed = matches!(live.attributes.migration, Migration::Armed(_));
        if was_armed {
            qp.context.set_pm_state(PathState::ARMED);
        }
        qp.context = merge(qp.context, transition, &input.qpc(), input.opt_param_mask())?;
        if input.modify_udp_sport() {
            let port = input.qpc().primary_address_path().udp_sport();
            qp.context
                .set_primary_address_path(qp.context.primary_address_path().with_udp_sport(port));
        }
        let migrates = was_armed && qp.context.pm_state() == PathState::MIGRATED;
        if migrates {
            qp.context = qp.context.migrated();
        }
        if transition == Transition::ToReset {
            (qp.context, qp.stops_at_fence) = (*qp.created, false);
            qp.sq.iter_mut().for_each(|sq| sq.consumer = 0);
            qp.rq.iter_mut().for_each(ReceiveQueue::rewind);
            qp.rendezvous = qp.rendezvous.take().map(|_| Box::default());
        }
        let attributes = attributes(&qp.context)?;
        self.engine.modify(cx, &mut self.hca, qpn, attributes, next);
        if migrates {
            self.hca
                .eqs
                .raise(cx, Eqe::of_type(EventType::PATH_MIG).with_number(qpn));
        }
        done()
    }

    pub(crate) fn query_qp(&self, qpn: u32) -> Outcome {
        let (qp, live) = (
            exists(self.hca.qps.get(&qpn))?,
            exists(self.engine.get(qpn))?,
        );
        let path_state = match live.attributes.migration {
            Migration::Armed(_) => PathState::ARMED,
            _ => qp.context.pm_state(),
        };
        let context = (qp.context.with_state(live.state().into()))
            .with_pm_state(path_state)
            .with_next_send_psn(live.next_send_psn())
            .with_next_rcv_psn(live.next_receive_psn())
            .with_hw_sq_wqebb_counter(qp.sq.as_ref().map_or(0, |sq| sq.consumer))
            .with_hw_rq_counter(qp.rq.as_ref().map_or(0, |rq| rq.consumer.into()));
        Ok(QpMailbox::default().with_qpc(context).into())
    }

    pub(crate) fn attach_to_group(&mut self, input: AttachToMcgIn) -> Outcome {
        require(exists(self.engine.get(input.qpn()))?.attributes.service == Service::Ud)?;
        let has_room = self
            .hca
            .groups
            .attach(Gid(input.multicast_gid()), input.qpn());
        if has_room {
            done()
        } else {
            Err(Status::LIM_ERR.into())
        }
    }

    pub(crate) fn detach_from_group(&mut self, input: AttachToMcgIn) -> Outcome {
        exists(
            self.hca
                .groups
                .detach(Some(Gid(input.multicast_gid())), input.qpn())
                .then(Vec::new),
        )
    }
}
