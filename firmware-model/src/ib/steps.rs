//! Work requests as steps.

use super::{Extra, Operation, ReceiveRequest, Remote, SendRequest, Status};
use crate::Context;
use crate::hook::{Failures, Kind, Spoil, Step, Visitor, expose, show};
use crate::keys::{Segment, Segments};

fn expose_segments(visitor: &mut Visitor, segments: &mut [Segment]) {
    for Segment {
        key,
        address,
        length,
    } in segments
    {
        if let Some(key) = key {
            expose(visitor, "lkey", key);
            expose(visitor, "addr", address);
        }
        expose(visitor, "byte_count", length);
    }
}

/// A send request on its way from the card to the transport.
#[derive(Clone)]
pub struct Posted {
    pub qp: u32,
    pub request: SendRequest,
}

impl Step for Posted {
    fn kind(&self) -> Kind {
        Kind::Request
    }

    fn name(&self) -> String {
        self.request.name.into()
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        show(visitor, "qpn", self.qp.into());
        if let Operation::Write(remote, _)
        | Operation::Read(remote)
        | Operation::Atomic(remote, _) = &mut self.request.operation
        {
            expose(visitor, "raddr", &mut remote.address);
            expose(visitor, "rkey", &mut remote.key);
        }
        expose_segments(visitor, &mut self.request.segments);
    }

    fn failures(&self) -> Option<Failures> {
        Some(Status::FAILURES)
    }

    fn spoil(&mut self, how: Spoil) {
        if let Some(status) = how.status() {
            self.request.operation = Operation::Malformed(status);
        }
    }
}

/// A receive request, as a message is about to take it.
struct PostedReceive {
    qp: u32,
    request: ReceiveRequest,
}

impl ReceiveRequest {
    /// The request as the hook leaves it, if it does.
    #[inline]
    pub fn admit(self, cx: &mut Context, qp: u32) -> Option<Self> {
        let mut posted = PostedReceive { qp, request: self };
        cx.admit(&mut posted).then_some(posted.request)
    }
}

impl Step for PostedReceive {
    fn kind(&self) -> Kind {
        Kind::Request
    }

    fn name(&self) -> String {
        "RECV".into()
    }

    fn visit(&mut self, visitor: &mut Visitor) {
        show(visitor, "qpn", self.qp.into());
        expose_segments(visitor, &mut self.request.segments);
    }

    fn failures(&self) -> Option<Failures> {
        Some(Status::FAILURES)
    }

    fn spoil(&mut self, how: Spoil) {
        self.request.failure = how.status();
    }

    fn can_wait(&self) -> bool {
        false
    }
}

impl Spoil {
    /// For a step whose failures are [`Status::FAILURES`].
    pub fn status(self) -> Option<Status> {
        match self {
            Self::Fail(code) => Status::of_code(code),
            _ => None,
        }
    }
}

/// A receive request, and a send request for each opcode's name and whether it has a remote address.
pub fn request_samples(
    opcodes: impl IntoIterator<Item = (&'static str, bool)>,
) -> Vec<Box<dyn Step>> {
    let segments = Segments::from(&[Segment {
        key: Some(0),
        address: 0,
        length: 0,
    }]);
    let sends = opcodes.into_iter().map(|(name, is_remote)| {
        let request = SendRequest {
            tag: 0,
            name,
            operation: if is_remote {
                Operation::Read(Remote::default())
            } else {
                Operation::Send(Extra::None)
            },
            segments: segments.clone(),
            signaled: false,
            solicited: false,
            fence: false,
            destination: None,
            xrc_queue: 0,
        };
        Box::new(Posted { qp: 0, request }) as Box<dyn Step>
    });
    let request = ReceiveRequest {
        segments: segments.clone(),
        ..ReceiveRequest::default()
    };
    sends
        .chain([Box::new(PostedReceive { qp: 0, request }) as _])
        .collect()
}
