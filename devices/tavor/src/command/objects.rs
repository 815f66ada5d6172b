//! Which queues each command makes and destroys, for the lab's ledger.

use firmware_model::Context;
use firmware_model::contract::Id;

use crate::defs::*;

pub const TYPES: &[&str] = &["MPT", "EQ", "CQ", "SRQ", "QP"];

/// Takes note of a command that has succeeded. A queue's memory belongs to its key, which drivers
/// may free first, since the card then refuses to touch it.
pub fn account(cx: &mut Context, command: &'static str, hcr: &Hcr, input: &[u8]) {
    let id = |kind| Id::new(kind, hcr.qpn());
    match command {
        "SW2HW_EQ" => cx.created(id("EQ"), command, &[], []),
        "SW2HW_CQ" => cx.created(
            id("CQ"),
            command,
            &[Id::new("EQ", Cqc::read(input).comp_eqn())],
            [],
        ),
        "SW2HW_SRQ" => cx.created(id("SRQ"), command, &[], []),
        "RST2INIT_QPEE" => {
            let qpc = QpParam::read(input).context();
            let mut uses = vec![Id::new("CQ", qpc.cqn_snd()), Id::new("CQ", qpc.cqn_rcv())];
            uses.extend(qpc.has_srq().then(|| Id::new("SRQ", qpc.srqn())));
            cx.created(id("QP"), command, &uses, []);
        }
        "HW2SW_EQ" => cx.destroyed(id("EQ")),
        "HW2SW_CQ" => cx.destroyed(id("CQ")),
        "HW2SW_SRQ" => cx.destroyed(id("SRQ")),
        "ERR2RST_QPEE" => cx.destroyed(id("QP")),
        "CLOSE_HCA" => cx.collect_leaks(|id| !id.is_page()),
        "UNMAP_FA" => cx.collect_leaks(|_| true),
        _ => {}
    }
}
