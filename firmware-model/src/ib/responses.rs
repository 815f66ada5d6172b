//! The reliable responder's answers, which leave in the order of their PSNs.

use std::time::Duration;

use super::packet::{Aeth, Body, Header, Nak, packets_for, psn_add, psn_distance};
use super::port;
use super::qp::{Active, Attributes};
use super::{Adapter, Job, QpEvent, Remote};
use crate::keys::Claim;
use crate::payload::Payload;
use crate::timing::Origin;

#[derive(Clone, Copy)]
pub(super) enum Response {
    /// One packet without data.
    Short { psn: u32, body: Body },
    /// `sent` counts packets. Memory is read only as they leave.
    Read {
        psn: u32,
        claim: Claim,
        remote: Remote,
        length: u32,
        sent: u32,
    },
    /// A NAK, after which the QP is in error.
    Fatal {
        psn: u32,
        nak: Nak,
        event: Option<QpEvent>,
    },
    /// The move to error. It is a step of its own, so that a QP connected to itself hears its NAK.
    Stop,
}

impl Response {
    pub fn read(psn: u32, claim: Claim, remote: Remote, length: u32) -> Self {
        Self::Read {
            psn,
            claim,
            remote,
            length,
            sent: 0,
        }
    }

    fn is_acknowledgement(&self) -> bool {
        matches!(
            self,
            Self::Short {
                body: Body::Acknowledge(_),
                ..
            }
        )
    }
}

impl<A: Adapter> Active<'_, '_, A> {
    /// Sends a response without data, at once unless others wait or a further request is arriving.
    #[inline]
    pub fn answer(&mut self, psn: u32, body: Body) {
        let responses = &mut self.qp.responder.responses;
        // A later acknowledgement says all that an earlier one did, which bounds the queue.
        responses.pop_back_if(|last| last.is_acknowledgement());
        let may_wait = body == Body::Acknowledge(Aeth::Ack)
            && self.cx.lab.wire.brings_request_for(self.number);
        if responses.is_empty() && !may_wait {
            self.transmit_response(self.header(body, psn), 1, Payload::default());
        } else {
            self.queue(Response::Short { psn, body });
        }
    }

    #[inline]
    pub fn queue(&mut self, response: Response) {
        self.qp.responder.responses.push_back(response);
        self.wake(Job::Respond, Duration::ZERO);
    }

    /// Whether the peer may have another read or atomic outstanding.
    #[inline]
    pub fn has_response_room(&self) -> bool {
        let waiting = self
            .qp
            .responder
            .responses
            .iter()
            .filter(|each| !each.is_acknowledgement());
        waiting.count() < self.qp.attributes.responder_depth.max(1) as usize
    }

    /// The requester has gone back to `psn`, and will ask again for everything after it.
    pub fn forget_responses_from(&mut self, from: u32) {
        let mtu = self.qp.attributes.mtu;
        let responses = &mut self.qp.responder.responses;
        responses.retain(|response| match *response {
            Response::Read { psn, length, .. } => {
                psn_distance(psn_add(psn, packets_for(length, mtu)), from) <= 0
            }
            Response::Short { psn, .. } | Response::Fatal { psn, .. } => {
                psn_distance(psn, from) < 0
            }
            Response::Stop => true,
        });
        // Duplicates in rising order must not make the queue grow without end.
        while !self.has_response_room() {
            self.qp.responder.responses.pop_front();
        }
    }

    /// One step of responding: at most one train.
    pub fn respond(&mut self) {
        if let Some(pause) = port::pause_for(self.cx, self.number, &self.qp.attributes.path) {
            return self.wake(Job::Respond, pause);
        }
        match self.qp.responder.responses.pop_front() {
            None => {}
            Some(Response::Stop) => self.enter_error(),
            Some(Response::Short { psn, body }) => {
                self.transmit_response(self.header(body, psn), 1, Payload::default());
            }
            Some(Response::Fatal { psn, nak, event }) => self.abort(psn, nak, event),
            Some(
                read @ Response::Read {
                    psn,
                    claim,
                    remote,
                    length,
                    sent,
                },
            ) => {
                let mtu = self.qp.attributes.mtu;
                let left = packets_for(length, mtu) - sent;
                let (packets, offset) = (left.min(port::longest_train(self.cx)), sent * mtu);
                let len = (length - offset).min(packets * mtu) as usize;
                let (keys, next) = (self.adapter.keys(), psn_add(psn, sent));
                let source = remote.segment(length);
                let payload = match keys.gather(self.cx.memory, claim, &source, offset.into(), len)
                {
                    Ok(payload) => payload,
                    Err(error)
                        if self.awaits_remote_pages(error, remote, offset, length, false) =>
                    {
                        return self.qp.responder.responses.push_front(read);
                    }
                    Err(_) => {
                        return self.abort(next, Nak::RemoteAccess, Some(QpEvent::AccessViolation));
                    }
                };
                self.count_payload(len);
                let (first, last) = (sent == 0, packets == left);
                self.transmit_response(
                    Header {
                        first,
                        last,
                        ..self.header(Body::ReadResponse, next)
                    },
                    packets,
                    payload,
                );
                if !last {
                    let rest = Response::Read {
                        psn,
                        claim,
                        remote,
                        length,
                        sent: sent + packets,
                    };
                    self.qp.responder.responses.push_front(rest);
                }
            }
        }
        if !self.qp.responder.responses.is_empty() {
            self.wake(Job::Respond, Duration::ZERO);
        }
    }

    fn abort(&mut self, psn: u32, nak: Nak, event: Option<QpEvent>) {
        self.transmit_response(
            self.header(Body::Acknowledge(Aeth::Nak(nak)), psn),
            1,
            Payload::default(),
        );
        if let Some(event) = event {
            self.raise(event);
        }
        self.qp.responder.is_failing = true;
        self.qp.responder.responses.clear();
        self.queue(Response::Stop);
    }

    #[inline]
    fn transmit_response(&mut self, header: Header, packets: u32, payload: Payload) {
        let Attributes { path, mtu, .. } = &self.qp.attributes;
        let header = Header {
            msn: self.qp.responder.msn,
            ..header
        };
        self.cx.set_origin(|| Origin::answer(self.number));
        port::transmit(self.cx, self.adapter, path, header, packets, *mtu, payload);
    }
}
