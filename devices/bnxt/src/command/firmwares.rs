//! The two firmwares, as rules see their commands.

use firmware_model::codes;
use firmware_model::hook::Step;
use firmware_model::layout::Value;
use firmware_model::message::{self, Firmware};

use super::{hwrm, rcfw};
use crate::defs::*;

codes! {
    pub enum Channel: u8 {
        HWRM = 0,
        RCFW = 1,
    }
}

pub type Message = message::Message<Channel>;

static HWRM: Firmware = Firmware {
    channel: Channel::HWRM.0,
    channels: Channel::CODES,
    opcodes: hwrm::OPCODES,
    describe: hwrm::describe,
    statuses: HwrmStatus::CODES,
    tag: Some("seq_id"),
    refuse: |refusal, cx, name| refusal.report::<HwrmStatus>(cx, name).0,
};

static RCFW: Firmware = Firmware {
    channel: Channel::RCFW.0,
    channels: Channel::CODES,
    opcodes: rcfw::OPCODES,
    describe: rcfw::describe,
    statuses: RcfwStatus::CODES,
    tag: Some("cookie"),
    refuse: |refusal, cx, name| refusal.report::<RcfwStatus>(cx, name).0,
};

pub fn hwrm_message(input: Vec<u8>) -> Message {
    let header = Request::read(&input);
    Message::new(&HWRM, Channel::HWRM, header.req_type(), input).with_tag(header.seq_id())
}

pub fn rcfw_message(input: Vec<u8>) -> Message {
    let header = CmdqBase::read(&input);
    Message::new(&RCFW, Channel::RCFW, header.opcode().into(), input).with_tag(header.cookie())
}

pub fn samples() -> impl Iterator<Item = Box<dyn Step>> {
    Message::samples(&HWRM, Channel::HWRM).chain(Message::samples(&RCFW, Channel::RCFW))
}
