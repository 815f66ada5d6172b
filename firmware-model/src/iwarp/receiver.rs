//! TCP's receiving half. It takes segments only in order, and finds the FPDUs in them.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::connection::Active;
use super::{Adapter, Burst, Control, Data, Event, Fpdus, Job, Offload, Source};
use crate::backlog::Backlog;
use crate::clock::{Time, Timer};
use crate::ib::Counter;

/// The driver has few buffers in which to give FPDUs back.
const MOST_DIVERTED: usize = 32 << 10;
const QUIET_TIME: Duration = Duration::from_millis(100);
const DIVERT_POLL: Duration = Duration::from_millis(1);

/// Once a segment has ended inside an FPDU, the stream goes through the driver until that has
/// given all of it back.
struct Detour {
    /// The sequence number at which it began.
    since: u32,
    /// What the driver is yet to get.
    waiting: BytesMut,
    diverted: usize,
    returned: usize,
    poll: Timer,
}

pub(super) struct Receiver {
    pub next: u32,
    window: usize,
    /// FPDUs behind a send that has no buffer yet, and their size in the stream.
    stalled: VecDeque<Fpdus>,
    stalled_size: usize,
    pub patience: Backlog<()>,
    detour: Option<Detour>,
    /// When it may next answer an empty segment.
    quiet_until: Time,
    has_fin: bool,
    /// All before the FIN has been placed.
    pub has_ended: bool,
}

impl Receiver {
    pub fn new(offload: &Offload) -> Self {
        let widest = usize::from(u16::MAX) << offload.receive_scale;
        Self {
            next: offload.receive_next,
            window: widest.min(offload.receive_window as usize),
            stalled: VecDeque::new(),
            stalled_size: 0,
            patience: Backlog::default(),
            detour: None,
            quiet_until: Time::ZERO,
            has_fin: false,
            has_ended: false,
        }
    }

    #[inline]
    pub fn free(&self) -> usize {
        let detour = self.detour.as_ref();
        let on_detour = detour.map_or(0, |it| {
            it.waiting.len() + it.diverted.saturating_sub(it.returned)
        });
        self.window.saturating_sub(self.stalled_size + on_detour)
    }
}

impl<A: Adapter> Active<'_, '_, A> {
    #[inline]
    pub fn receive(&mut self, burst: Burst) {
        self.adapter.statistics().received.add_burst(&burst);
        let receiver = &self.connection.receiver;
        // How much of it has come before; negative if something before it is missing.
        let known = receiver.next.wrapping_sub(burst.sequence) as i32;
        match burst.control {
            _ if self.is_aborted() => return,
            Control::Reset if known.unsigned_abs() as usize <= receiver.window => {
                return self.end(Some(Event::ResetReceived));
            }
            Control::Reset => return,
            Control::Syn => return self.send_ack(),
            Control::None | Control::Fin => self.take_ack(&burst),
        }
        let (size, is_fin) = (burst.data.size(), burst.control == Control::Fin);
        let receiver = &self.connection.receiver;
        match usize::try_from(known) {
            _ if size == 0 && !is_fin && known <= 0 => return,
            _ if size == 0 && !is_fin => return self.answer_probe(),
            Err(_) => self.count(Counter::OutOfSequence),
            Ok(known) if known >= size + usize::from(is_fin) || receiver.has_fin => {
                self.count(Counter::DuplicateRequests)
            }
            Ok(known) if size - known > receiver.free() => {}
            Ok(known) => self.accept(burst.data, known, is_fin),
        }
        self.send_ack();
    }

    /// Two ends that disagree on their numbers would answer each other's ACKs for ever.
    fn answer_probe(&mut self) {
        self.count(Counter::DuplicateRequests);
        let (now, receiver) = (self.cx.now(), &mut self.connection.receiver);
        if now >= receiver.quiet_until {
            receiver.quiet_until = now + QUIET_TIME;
            self.send_ack();
        }
    }

    #[inline]
    fn accept(&mut self, data: Data, known: usize, is_fin: bool) {
        let receiver = &mut self.connection.receiver;
        let end = receiver.next.wrapping_add((data.size() - known) as u32);
        (receiver.next, receiver.has_fin) = (end.wrapping_add(is_fin.into()), is_fin);
        match (data, &mut receiver.detour) {
            _ if self.connection.is_halted => {}
            (data, Some(detour)) => detour
                .waiting
                .extend_from_slice(&data.into_bytes()[known..]),
            (Data::Fpdus(fpdus), None) if known == 0 => self.take_fpdus(fpdus),
            (data, None) => {
                let rest = self.take_whole_fpdus(data.into_bytes().slice(known..));
                self.connection.receiver.detour = (!rest.is_empty()).then(|| Detour {
                    since: end.wrapping_sub(rest.len() as u32),
                    waiting: rest.into(),
                    diverted: 0,
                    returned: 0,
                    poll: Timer::default(),
                });
            }
        }
        self.catch_up();
    }

    /// Returns what is left.
    fn take_whole_fpdus(&mut self, mut stream: Bytes) -> Bytes {
        while let Some(bytes) = Fpdus::split_from(&mut stream) {
            match Fpdus::decode(&bytes) {
                Ok(fpdu) => self.take_fpdus(fpdu),
                Err(failure) => self.fail(failure, Source::Connection, &bytes),
            }
        }
        stream
    }

    #[inline]
    fn take_fpdus(&mut self, mut fpdus: Fpdus) {
        if self.connection.receiver.stalled.is_empty() && !self.must_wait(fpdus.header) {
            return self.place(&fpdus);
        }
        fpdus.payload.detach();
        let receiver = &mut self.connection.receiver;
        receiver.stalled_size += fpdus.stream_size();
        receiver.stalled.push_back(fpdus);
    }

    pub fn take_reassembled(&mut self, fpdus: Bytes) {
        if let Some(detour) = &mut self.connection.receiver.detour {
            detour.returned += fpdus.len();
            self.take_whole_fpdus(fpdus);
            self.reopen_window();
        }
    }

    pub fn poll_receiver(&mut self, job: Job) {
        let (task, receiver) = (self.task(job), &mut self.connection.receiver);
        let is_due = match (job, &mut receiver.detour) {
            (Job::Divert, detour) => detour
                .as_mut()
                .is_some_and(|it| it.poll.expired(self.cx, task)),
            _ => receiver.patience.is_due(self.cx, task),
        };
        if is_due {
            self.reopen_window();
        }
    }

    fn reopen_window(&mut self) {
        let before = self.connection.receiver.free();
        self.catch_up();
        // A sender that the window holds back would otherwise wait for its next probe.
        let receiver = &self.connection.receiver;
        if !self.is_aborted() && (receiver.free() > before || receiver.free() == receiver.window) {
            self.send_ack();
        }
    }

    /// Goes on with all that had to wait.
    #[inline]
    fn catch_up(&mut self) {
        while let Some(header) = self.connection.receiver.stalled.front().map(|it| it.header)
            && !self.must_wait(header)
            && let Some(fpdus) = self.connection.receiver.stalled.pop_front()
        {
            self.connection.receiver.stalled_size -= fpdus.stream_size();
            self.place(&fpdus);
        }
        if self.connection.receiver.detour.is_some() {
            self.divert();
        }
        let receiver = &mut self.connection.receiver;
        let is_placed = receiver.stalled.is_empty() && receiver.detour.is_none();
        if receiver.has_fin && is_placed && !std::mem::replace(&mut receiver.has_ended, true) {
            self.raise(Event::FinReceived, &[]);
            self.report_if_closed();
        }
    }

    #[cold]
    fn divert(&mut self) {
        let (task, offload) = (self.task(Job::Divert), self.connection.offload);
        let (is_halted, slot) = (
            self.connection.is_halted,
            &mut self.connection.receiver.detour,
        );
        slot.take_if(|it| is_halted || (it.waiting.is_empty() && it.returned >= it.diverted));
        while let Some(detour) = slot
            && !detour.waiting.is_empty()
            && detour.diverted < detour.returned + MOST_DIVERTED
        {
            let size = detour.waiting.len().min(offload.mss.into());
            let segment = Burst {
                flow: offload.flow.reversed(),
                sequence: detour.since.wrapping_add(detour.diverted as u32),
                acknowledged: Some(self.connection.sender.next_sequence()),
                window: 0,
                control: Control::None,
                data: Data::Bytes(Bytes::copy_from_slice(&detour.waiting[..size])),
            };
            let mut frames = segment.cut();
            if !frames.all(|frame| self.adapter.divert(self.cx, self.qp, detour.since, &frame)) {
                return detour.poll.start(self.cx, DIVERT_POLL, task);
            }
            detour.diverted += detour.waiting.split_to(size).len();
        }
    }
}
