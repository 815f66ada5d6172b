//! The built-in subnet administrator (SA): paths, and joining and leaving multicast groups.

use super::Subnet;
use super::defs::{
    ClassPortInfo, DEFAULT_PKEY, FULL_MEMBER, MemberRecord, Message, Method, PathRecord,
    SaAttribute, Selector, Status, join, member, path,
};
use super::port::{ONE_SECOND, Port, PortId};
use crate::layout::zero_extended;

const HAS_MULTICAST: u16 = 1 << 9;
const HAS_SEND_ONLY_FULL_MEMBERS: u32 = 1 << 12;

type Record = [u8; 200];

/// The largest MTU code up to `limit` that a request allows.
fn select_mtu(limit: u8, selector: Option<Selector>, wanted: Option<u8>) -> Option<u8> {
    (1..=limit).rev().find(|&mtu| {
        wanted.is_none_or(|wanted| match selector.unwrap_or(Selector::EXACTLY) {
            Selector::GREATER => mtu > wanted,
            Selector::LESS => mtu < wanted,
            Selector::EXACTLY => mtu == wanted,
            _ => true,
        })
    })
}

/// A field of a request, if its component mask says that it counts.
fn given<T>(mask: u64, component: u64, value: T) -> Option<T> {
    (mask & component != 0).then_some(value)
}

/// There is one partition.
fn is_known_partition(pkey: Option<u16>) -> bool {
    pkey.is_none_or(|pkey| pkey | FULL_MEMBER == DEFAULT_PKEY)
}

impl Subnet {
    pub(super) fn administer(&mut self, slid: u16, request: &Message) -> Message {
        let result = self.access_record(slid, request);
        // No answer is longer than one packet.
        let request = request.with_rmpp_header([0; 12]);
        request.response(result, Message::with_sa_data)
    }

    fn access_record(&mut self, slid: u16, request: &Message) -> Result<Record, Status> {
        if (request.base_version(), request.class_version()) != (1, 2) {
            return Err(Status::BAD_VERSION);
        }
        let asker = self.card(self.node_at(slid).ok_or(Status::INVALID_REQUEST)?);
        let (data, mask) = (request.sa_data(), request.component_mask());
        match (request.method(), SaAttribute(request.attribute())) {
            (Method::GET, SaAttribute::CLASS_PORT_INFO) => {
                let info = ClassPortInfo::default()
                    .with_base_version(1)
                    .with_class_version(2)
                    .with_capabilities(HAS_MULTICAST)
                    .with_capabilities2(HAS_SEND_ONLY_FULL_MEMBERS)
                    .with_response_time(ONE_SECOND);
                Ok(zero_extended(&info.0))
            }
            (Method::GET, SaAttribute::PATH_RECORD) => {
                let record = self.find_path(asker, &PathRecord::read(&data), mask);
                Ok(zero_extended(&record.ok_or(Status::NO_RECORDS)?.0))
            }
            (Method::GET, SaAttribute::MEMBER_RECORD) => {
                let record = self.manager.groups.find(MemberRecord::read(&data).mgid());
                Ok(zero_extended(&record.ok_or(Status::NO_RECORDS)?.0))
            }
            (method @ (Method::SET | Method::DELETE), SaAttribute::MEMBER_RECORD) => {
                let wanted = MemberRecord::read(&data);
                self.check_member(asker, &wanted, mask)?;
                let record = match method {
                    Method::SET => self.join(asker, &wanted, mask)?,
                    _ => self.leave_group(asker, &wanted)?,
                };
                self.route_groups();
                Ok(zero_extended(&record.with_port_gid(wanted.port_gid()).0))
            }
            (Method::GET | Method::SET | Method::DELETE, _) => Err(Status::UNSUPPORTED_ATTRIBUTE),
            _ => Err(Status::UNSUPPORTED_METHOD),
        }
    }

    /// The active port that has both addresses, of which one may be left open.
    fn find_port(&self, gid: Option<[u8; 16]>, lid: Option<u16>) -> Option<&Port> {
        self.ports.iter().find(|port| {
            (gid.is_some() || lid.is_some())
                && port.is_active()
                && gid.is_none_or(|gid| port.owns_gid(gid))
                && lid.is_none_or(|lid| port.owns_lid(lid))
        })
    }

    /// Links between switches are as good as any card's, so a path is as good as its worse end.
    fn find_path(&self, asker: PortId, wanted: &PathRecord, mask: u64) -> Option<PathRecord> {
        let sgid = given(mask, path::SGID, wanted.sgid());
        let dgid = given(mask, path::DGID, wanted.dgid());
        let source = match (sgid, given(mask, path::SLID, wanted.slid())) {
            (None, None) => &self.ports[asker],
            (gid, lid) => self.find_port(gid, lid)?,
        };
        let destination = self.find_port(dgid, given(mask, path::DLID, wanted.dlid()))?;
        let mtu = select_mtu(
            (source.info.neighbor_mtu()).min(destination.info.neighbor_mtu()),
            given(mask, path::MTU_SELECTOR, wanted.mtu_selector()),
            given(mask, path::MTU, wanted.mtu()),
        )?;
        let traffic_class = given(mask, path::TRAFFIC_CLASS, wanted.traffic_class());
        let record = PathRecord::default()
            .with_service_id(wanted.service_id())
            .with_sgid(sgid.or(source.gid(0))?)
            .with_dgid(dgid.or(destination.gid(0))?)
            .with_slid(source.lid())
            .with_dlid(destination.lid())
            .with_traffic_class(traffic_class.unwrap_or(0))
            .with_sl(given(mask, path::SL, wanted.sl()).unwrap_or(0))
            .with_is_reversible(true)
            .with_pkey(DEFAULT_PKEY)
            .with_mtu_selector(Selector::EXACTLY)
            .with_mtu(mtu)
            .with_rate_selector(Selector::EXACTLY)
            .with_rate(source.top_speed().min(destination.top_speed()).rate())
            .with_lifetime_selector(Selector::EXACTLY)
            .with_lifetime(ONE_SECOND);
        is_known_partition(given(mask, path::PKEY, wanted.pkey())).then_some(record)
    }

    /// A port joins and leaves only for itself.
    fn check_member(&self, asker: PortId, wanted: &MemberRecord, mask: u64) -> Result<(), Status> {
        if !mask & (member::PORT_GID | member::JOIN_STATE) != 0 {
            return Err(Status::INSUFFICIENT_COMPONENTS);
        }
        let is_valid = self.ports[asker].owns_gid(wanted.port_gid())
            && wanted.join_state() != 0
            && is_known_partition(given(mask, member::PKEY, wanted.pkey()));
        is_valid.then_some(()).ok_or(Status::INVALID_REQUEST)
    }

    fn join(
        &mut self,
        asker: PortId,
        wanted: &MemberRecord,
        mask: u64,
    ) -> Result<MemberRecord, Status> {
        let groups = &mut self.manager.groups;
        let port_mtu = self.ports[asker].info.neighbor_mtu();
        let selector = given(mask, member::MTU_SELECTOR, wanted.mtu_selector());
        let mtu = given(mask, member::MTU, wanted.mtu());
        let record = match groups.find(wanted.mgid()) {
            Some(record) => record,
            None if wanted.join_state() & (join::FULL | join::SEND_ONLY_FULL) == 0 => {
                return Err(Status::INVALID_REQUEST);
            }
            None => {
                let draft = groups.draft(wanted, mask)?;
                let limit = mtu.map_or(draft.mtu(), |_| port_mtu);
                draft.with_mtu(select_mtu(limit, selector, mtu).ok_or(Status::INVALID_REQUEST)?)
            }
        };
        if record.mtu() > port_mtu
            || select_mtu(record.mtu(), selector, mtu) != Some(record.mtu())
            || given(mask, member::QKEY, wanted.qkey()).is_some_and(|qkey| qkey != record.qkey())
        {
            return Err(Status::INVALID_REQUEST);
        }
        Ok(record.with_join_state(groups.join(record, asker, wanted.join_state())))
    }

    fn leave_group(
        &mut self,
        asker: PortId,
        wanted: &MemberRecord,
    ) -> Result<MemberRecord, Status> {
        let groups = &mut self.manager.groups;
        let record = groups.find(wanted.mgid()).ok_or(Status::INVALID_REQUEST)?;
        groups.leave(record.mlid(), asker, wanted.join_state());
        Ok(record.with_join_state(wanted.join_state()))
    }
}
