//! What each command makes and destroys, for the lab's ledger.

use firmware_model::Context;
use firmware_model::contract::Id;

use crate::defs::*;

/// The commands for each are its name after ALLOC or CREATE, and after DEALLOC or DESTROY.
pub const TYPES: &[&str] = &[
    "PD",
    "UAR",
    "XRCD",
    "MKEY",
    "EQ",
    "CQ",
    "QP",
    "DCT",
    "XRC_SRQ",
    "RMP",
    "XRQ",
    "Q_COUNTER",
    "TRANSPORT_DOMAIN",
    "TIR",
    "SQ",
    "RQ",
    "TIS",
    "RQT",
    "FLOW_TABLE",
    "FLOW_GROUP",
    "FLOW_COUNTER",
    "UCTX",
    "UMEM",
];

/// Takes note of a command that has succeeded.
pub fn account(cx: &mut Context, command: &Described, input: &[u8], output: &[u8]) {
    let list = addresses(input.get(command.size..).unwrap_or_default());
    let (verb, noun) = command.name.split_once('_').unwrap_or_default();
    match (verb, TYPES.iter().find(|&&kind| kind == noun)) {
        ("ALLOC" | "CREATE", Some(kind)) => {
            let (uses, record) = references(kind, input);
            // The pages of a key change by UMR, which is no command.
            let has_ring = record.is_some() || matches!(*kind, "EQ" | "UMEM");
            let pages = list
                .filter(|_| has_ring)
                .chain(record)
                .filter(|&page| page != 0);
            cx.created(
                Id::new(kind, Object::read(output).number()),
                command.name,
                &uses,
                pages,
            );
        }
        ("DEALLOC" | "DESTROY", Some(&kind)) => {
            let number = match kind {
                "FLOW_TABLE" => FlowTableIn::read(input).table_id(),
                "FLOW_GROUP" => FlowGroupIn::read(input).group_id(),
                _ => Object::read(input).number(),
            };
            cx.destroyed(Id::new(kind, number));
        }
        _ => {}
    }
}

/// The objects that a new one refers to, and its doorbell record.
fn references(kind: &str, input: &[u8]) -> (Vec<Id>, Option<u64>) {
    let (cq, pd) = (|cqn: u32| Id::new("CQ", cqn), |pd: u32| Id::new("PD", pd));
    match kind {
        "CQ" => {
            let cqc = CqMailbox::read(input).cqc();
            (vec![Id::new("EQ", cqc.c_eqn())], Some(cqc.dbr_addr()))
        }
        "QP" => {
            let qpc = QpMailbox::read(input).qpc();
            let mut uses = vec![cq(qpc.cqn_snd()), cq(qpc.cqn_rcv())];
            uses.extend(qpc.protection_domain().map(pd));
            if qpc.rq_type() == RqType::SRQ_RQ {
                // They share their numbers, so only one of the two exists.
                uses.extend(["RMP", "XRQ"].map(|kind| Id::new(kind, qpc.srqn_rmpn_xrqn())));
            }
            (uses, Some(qpc.dbr_addr()))
        }
        "DCT" => {
            let dctc = DctMailbox::read(input).dctc();
            (
                vec![
                    cq(dctc.cqn()),
                    pd(dctc.pd()),
                    Id::new("RMP", dctc.srqn_xrqn()),
                ],
                None,
            )
        }
        "XRC_SRQ" => {
            let srqc = XrcSrqMailbox::read(input).xrc_srqc();
            (
                vec![cq(srqc.cqn()), pd(srqc.pd()), Id::new("XRCD", srqc.xrcd())],
                Some(srqc.dbr_addr()),
            )
        }
        "RMP" => {
            let wq = RmpMailbox::read(input).wq();
            (vec![pd(wq.pd())], Some(wq.dbr_addr()))
        }
        "XRQ" => {
            let xrqc = XrqMailbox::read(input).xrqc();
            (
                vec![cq(xrqc.cqn()), pd(xrqc.wq().pd())],
                Some(xrqc.wq().dbr_addr()),
            )
        }
        "SQ" | "RQ" => {
            let context = WqMailbox::read(input).ctx();
            (
                vec![cq(context.cqn()), pd(context.wq().pd())],
                Some(context.wq().dbr_addr()),
            )
        }
        _ => (Vec::new(), None),
    }
}
