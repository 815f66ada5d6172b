//! TCP's sending half. It keeps messages, not bytes, and frames them again for a retransmission.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::connection::Active;
use super::{Adapter, Burst, Control, Data, Event, Failure, Fpdus, Header, Job, Offload, Source};
use crate::clock::{Time, Timer};
use crate::ib::Counter;
use crate::keys::{Access, KeyError, Segments, total_length};
use crate::timing;

/// The most FPDUs in a burst.
const LONGEST_BURST: u64 = 64;
/// It doubles with each retry.
const FIRST_TIMEOUT: Duration = Duration::from_millis(10);
const MOST_DOUBLINGS: u8 = 8;
const PROBE_INTERVAL: Duration = Duration::from_millis(200);
const DUPLICATE_ACKS: u8 = 3;

/// Where a message's payload is.
pub(super) enum Origin {
    Card(Bytes),
    Request(Segments),
    /// What the peer has asked to read.
    Response(Segments),
}

impl Origin {
    #[inline]
    fn length(&self) -> usize {
        match self {
            Self::Card(bytes) => bytes.len(),
            Self::Request(segments) | Self::Response(segments) => total_length(segments) as usize,
        }
    }
}

pub(super) enum Content {
    Unframed(Bytes),
    Fpdus(Header, Origin),
    Fin,
}

struct Message {
    start: u64,
    end: u64,
    content: Content,
}

/// Positions count bytes from the hand-over, so they never wrap as sequence numbers do.
#[derive(Default)]
pub(super) struct Sender {
    first_sequence: u32,
    /// The size of a full FPDU.
    full: u64,
    /// Everything before this is acknowledged.
    pub acked: u64,
    /// The next to send. A retransmission moves it back.
    next: u64,
    /// Nothing from here on was ever sent.
    unsent: u64,
    /// Where the next message will start.
    pub end: u64,
    window_end: u64,
    congestion_window: u64,
    messages: VecDeque<Message>,
    /// How many of those answer reads.
    pub responses: u32,
    pub has_fin: bool,
    duplicate_acks: u8,
    retries: u8,
    silent_since: Time,
    pub not_before: Time,
    step: Timer,
    timeout: Timer,
}

impl Sender {
    pub fn new(offload: &Offload) -> Self {
        Self {
            first_sequence: offload.send_next,
            full: u64::from(offload.mss) / 4 * 4,
            window_end: offload.send_window.into(),
            // The wire is never congested, so only loss brings this into play.
            congestion_window: u32::MAX.into(),
            ..Self::default()
        }
    }

    #[inline]
    fn sequence_at(&self, position: u64) -> u32 {
        self.first_sequence.wrapping_add(position as u32)
    }

    #[inline]
    pub fn next_sequence(&self) -> u32 {
        self.sequence_at(self.unsent)
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.acked == self.end
    }

    /// Nothing can follow a FIN.
    #[inline]
    pub fn push(&mut self, content: Content) {
        let size = match &content {
            _ if self.has_fin => return,
            Content::Unframed(bytes) => bytes.len(),
            Content::Fpdus(header, origin) => {
                self.responses += u32::from(matches!(origin, Origin::Response(_)));
                header.stream_size(origin.length(), header.room(self.full as usize))
            }
            Content::Fin => 1,
        };
        self.has_fin = matches!(content, Content::Fin);
        let start = self.end;
        self.end += size as u64;
        self.messages.push_back(Message {
            start,
            end: self.end,
            content,
        });
    }

    /// Cuts the stream after the last FPDU that has gone out, and returns that position.
    pub fn drop_unsent(&mut self) -> u64 {
        let cut = self.unsent;
        self.messages.retain(|message| message.start < cut);
        if let Some(last) = self.messages.back_mut() {
            last.end = cut;
        }
        let has_lost_fin = self.has_fin && self.end > cut;
        self.end = cut;
        if has_lost_fin {
            self.has_fin = false;
            self.push(Content::Fin);
        }
        cut
    }

    fn go_back(&mut self, fpdus: u64) {
        (self.next, self.congestion_window) = (self.acked, fpdus * self.full);
    }
}

impl<A: Adapter> Active<'_, '_, A> {
    #[inline]
    pub fn wake_sender(&mut self) {
        self.send_after(Duration::ZERO);
    }

    #[inline]
    fn send_after(&mut self, delay: Duration) {
        let task = self.task(Job::Send);
        self.connection.sender.step.start(self.cx, delay, task);
    }

    #[inline]
    fn restart_timeout(&mut self) {
        let (task, sender) = (self.task(Job::Retransmit), &mut self.connection.sender);
        let delay = if sender.acked < sender.unsent {
            self.cx.slowed(FIRST_TIMEOUT) * (1 << sender.retries.min(MOST_DOUBLINGS))
        } else if sender.is_idle() {
            return sender.timeout.stop();
        } else {
            PROBE_INTERVAL
        };
        sender.timeout.start(self.cx, delay, task);
    }

    /// One step of sending: at most one burst.
    #[inline]
    pub fn send(&mut self) {
        let task = self.task(Job::Send);
        if !self.connection.sender.step.expired(self.cx, task) {
            return;
        } else if self.cx.now() < self.connection.sender.not_before {
            return self.send_after(self.connection.sender.not_before - self.cx.now());
        }
        let peer = self.connection.offload.flow.destination_mac;
        if let Some(pause) = self.cx.hold_back(self.qp, self.cx.lab.wire.port_of(peer)) {
            return self.send_after(pause);
        }
        if self.connection.sender.next == self.connection.sender.end {
            self.start_request();
        }
        let sender = &self.connection.sender;
        let was_waiting = sender.acked < sender.unsent;
        if sender.next < sender.end {
            self.send_burst();
            if !was_waiting {
                self.restart_timeout();
            }
        }
    }

    #[inline]
    fn send_burst(&mut self) {
        let sender = &self.connection.sender;
        let index = sender.messages.partition_point(|it| it.end <= sender.next);
        let &Message {
            start,
            end,
            ref content,
        } = &sender.messages[index];
        let longest = if self.cx.is_timed() { 1 } else { LONGEST_BURST };
        // An acknowledgement may end inside an FPDU.
        let skipped = (sender.next - start) / sender.full;
        let from = start + skipped * sender.full;
        let limit = (sender
            .window_end
            .min(sender.acked + sender.congestion_window))
        .min(from + longest * sender.full);
        let to = match content {
            Content::Fpdus(..) if end > limit => {
                from + limit.saturating_sub(from) / sender.full * sender.full
            }
            _ => end.min(from + longest * sender.full),
        };
        if to <= sender.next {
            return;
        }
        self.cx.set_origin(|| match content {
            Content::Fpdus(_, Origin::Request(segments)) => {
                timing::Origin::request(self.qp, segments, from == start)
            }
            Content::Fpdus(_, Origin::Card(_)) => timing::Origin::request(self.qp, &[], true),
            _ => timing::Origin::answer(self.qp),
        });
        let (control, data) = match content {
            Content::Fin => (Control::Fin, Data::default()),
            Content::Unframed(bytes) => {
                let rest = bytes.slice((from - start) as usize..);
                (
                    Control::None,
                    Data::Bytes(rest.slice(..rest.len().min(sender.full as usize))),
                )
            }
            Content::Fpdus(..) => {
                match self.frame(index, skipped, (to - from).div_ceil(sender.full)) {
                    Ok(fpdus) => (Control::None, Data::Fpdus(fpdus)),
                    Err((error, source)) => return self.fail(error.into(), source, &[]),
                }
            }
        };
        let sender = &mut self.connection.sender;
        let (is_repeat, sequence) = (from < sender.unsent, sender.sequence_at(from));
        sender.next = from + data.size().max(1) as u64;
        sender.unsent = sender.unsent.max(sender.next);
        let burst = self.burst(sequence, control, data);
        if is_repeat {
            self.adapter.statistics().retransmitted_segments += burst.packets();
        }
        self.transmit(burst);
        self.wake_sender();
    }

    /// `count` FPDUs of message `index`, after the `skipped` ones.
    #[inline]
    fn frame(
        &mut self,
        index: usize,
        skipped: u64,
        count: u64,
    ) -> Result<Fpdus, (KeyError, Source)> {
        let sender = &self.connection.sender;
        let Content::Fpdus(header, origin) = &sender.messages[index].content else {
            unreachable!("the caller has looked");
        };
        let room = header.room(sender.full as usize);
        let offset = skipped as usize * room;
        let left = origin.length() - offset;
        let length = left.min(count as usize * room);
        let (segments, access, source) = match origin {
            Origin::Card(bytes) => {
                let (header, payload) = (header.with_is_last(true), bytes.clone().into());
                return Ok(Fpdus {
                    header,
                    payload,
                    room,
                });
            }
            Origin::Request(segments) => (segments, Access::LOCAL_READ, Source::SendQueue),
            Origin::Response(segments) => (segments, Access::REMOTE_READ, Source::Responding),
        };
        let claim = self.claim(access);
        self.cx.count_rdma(length);
        let gathered =
            self.adapter
                .keys()
                .gather(self.cx.memory, claim, segments, offset as u64, length);
        Ok(Fpdus {
            header: header.advanced(offset).with_is_last(length == left),
            payload: gathered.map_err(|error| (error, source))?,
            room,
        })
    }

    #[inline]
    fn burst(&self, sequence: u32, control: Control, data: Data) -> Burst {
        let (offload, receiver) = (&self.connection.offload, &self.connection.receiver);
        Burst {
            flow: offload.flow,
            sequence,
            acknowledged: Some(receiver.next),
            window: (receiver.free() >> offload.receive_scale) as u16,
            control,
            data,
        }
    }

    #[inline]
    fn transmit(&mut self, burst: Burst) {
        self.adapter.statistics().sent.add_burst(&burst);
        self.adapter.transmit(self.cx, burst);
    }

    #[inline]
    pub fn send_ack(&mut self) {
        let sequence = self.connection.sender.next_sequence();
        self.send_empty(sequence, Control::None);
    }

    pub fn send_reset(&mut self) {
        let sequence = self.connection.sender.next_sequence();
        self.send_empty(sequence, Control::Reset);
    }

    #[inline]
    fn send_empty(&mut self, sequence: u32, control: Control) {
        self.cx.set_origin(|| timing::Origin::answer(self.qp));
        self.transmit(self.burst(sequence, control, Data::default()));
    }

    #[inline]
    pub fn take_ack(&mut self, burst: &Burst) {
        let (sender, scale) = (
            &mut self.connection.sender,
            self.connection.offload.send_scale,
        );
        let advance = burst
            .acknowledged
            .map(|it| it.wrapping_sub(sender.sequence_at(sender.acked)));
        let Some(advance) = advance
            .map(u64::from)
            .filter(|&it| sender.acked + it <= sender.unsent)
        else {
            return;
        };
        sender.acked += advance;
        let window_end = sender.acked + (u64::from(burst.window) << scale);
        let is_same_window = std::mem::replace(&mut sender.window_end, window_end) == window_end;
        if advance > 0 {
            self.take_progress(advance);
        } else if is_same_window && sender.acked < sender.unsent && burst.data.size() == 0 {
            sender.duplicate_acks = sender.duplicate_acks.saturating_add(1);
            if sender.duplicate_acks == DUPLICATE_ACKS {
                sender.go_back(u64::from(DUPLICATE_ACKS) + 1);
            }
        }
        if self.connection.sender.next < self.connection.sender.end {
            self.wake_sender();
        }
    }

    #[inline]
    fn take_progress(&mut self, advance: u64) {
        if self.connection.sender.next < self.connection.sender.acked {
            self.connection.sender.next = self.connection.sender.acked;
            self.wake_sender();
        }
        let sender = &mut self.connection.sender;
        sender.congestion_window += advance;
        (sender.duplicate_acks, sender.retries) = (0, 0);
        while let Some(done) = sender.messages.pop_front_if(|it| it.end <= sender.acked) {
            let is_response = matches!(done.content, Content::Fpdus(_, Origin::Response(_)));
            sender.responses -= u32::from(is_response);
        }
        self.restart_timeout();
        self.retire();
        self.report_if_closed();
    }

    pub fn retransmit(&mut self) {
        let (task, now) = (self.task(Job::Retransmit), self.cx.now());
        let (sender, most) = (&mut self.connection.sender, self.connection.offload.retries);
        if !sender.timeout.expired(self.cx, task) {
            return;
        } else if sender.acked == sender.unsent {
            // The window is shut. An old sequence number makes the peer state it again.
            let old = sender.next_sequence().wrapping_sub(1);
            self.send_empty(old, Control::None);
            return self.restart_timeout();
        }
        self.count(Counter::AckTimeouts);
        let sender = &mut self.connection.sender;
        if sender.retries == 0 {
            sender.silent_since = now;
        }
        if sender.retries >= most && now - sender.silent_since >= self.cx.settings().give_up_after {
            return self.fail(Failure::RetriesExceeded, Source::SendQueue, &[]);
        }
        sender.retries = sender.retries.saturating_add(1);
        sender.go_back(1);
        if sender.retries == most / 2 {
            self.raise(Event::PeerIsSilent, &[]);
        }
        self.restart_timeout();
        self.wake_sender();
    }
}
