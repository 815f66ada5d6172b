//! The reliable requester's handling of responses and silence: ACK, NAK, RNR and retries.

use std::time::Duration;

use super::packet::{Aeth, Body, Nak, Train, psn_distance};
use super::paging::Paging;
use super::qp::Active;
use super::{Adapter, Counter, Job, Operation, Status};
use crate::clock::Time;
use crate::keys::Access;
use crate::payload::Reader;

const RETRY_FOR_EVER: u8 = 7;
/// Once the programmed retries are spent, those until the lab gives up are at least this far apart.
const SPARE_RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// What has gone wrong since the last progress.
#[derive(Default)]
pub(super) struct Recovery {
    since: Time,
    retries: u8,
    rnr_retries: u8,
    /// The loss is known, so further signs of it start no further retry.
    is_resending: bool,
    is_probing: bool,
    not_before: Time,
}

impl Recovery {
    /// The rest of the wait that an RNR NAK asked for.
    #[inline]
    pub fn pause(&self, now: Time) -> Option<Duration> {
        (now < self.not_before).then(|| self.not_before - now)
    }

    /// A peer that is silent or not ready gets one packet at a time, lest retries bury it.
    #[inline]
    pub fn is_probing(&self) -> bool {
        self.is_probing
    }
}

/// The wait that an RNR timer code stands for: from 10 µs in steps of about √2, and 655 ms for 0.
fn rnr_delay(code: u8) -> Duration {
    let tens_of_micros = match code & 0x1f {
        0 => 1 << 16,
        1 => 1,
        code if code % 2 == 0 => 1 << (code / 2),
        code => 3 << (code / 2 - 1),
    };
    Duration::from_micros(10 * tens_of_micros)
}

impl<A: Adapter> Active<'_, '_, A> {
    /// Starts to time a connection that had nothing outstanding, or that has made progress.
    #[inline]
    pub fn await_acknowledgement(&mut self) {
        self.qp.requester.recovery.since = self.cx.now();
        self.start_ack_timer(Duration::ZERO);
    }

    #[inline]
    fn start_ack_timer(&mut self, at_least: Duration) {
        if let exponent @ 1.. = self.qp.attributes.ack_timeout & 0x1f {
            self.wake(
                Job::AckTimeout,
                self.cx
                    .slowed(Duration::from_nanos(4096 << exponent))
                    .max(at_least),
            );
        }
    }

    pub fn time_out(&mut self) {
        self.count(Counter::AckTimeouts);
        self.qp.requester.recovery.is_probing = true;
        self.retry();
    }

    /// Goes back to the oldest unacknowledged packet, or gives up.
    fn retry(&mut self) {
        let is_spent = self.qp.requester.recovery.retries >= self.qp.attributes.retry_count;
        if self.qp.requester.paging == Paging::Waiting {
            return;
        } else if is_spent && self.migrate() {
            return self.start_again();
        }
        let requester = &mut self.qp.requester;
        let recovery = &mut requester.recovery;
        if is_spent && self.cx.now() - recovery.since >= self.cx.settings().give_up_after {
            return self.fail_oldest(Status::RetriesExceeded);
        }
        recovery.retries = recovery.retries.saturating_add(1);
        recovery.is_resending = true;
        requester.next = requester.acked;
        self.start_ack_timer(if is_spent {
            SPARE_RETRY_INTERVAL
        } else {
            Duration::ZERO
        });
        self.wake_sender();
    }

    /// Goes back to the oldest unacknowledged packet, with all its retries before it.
    pub fn start_again(&mut self) {
        let requester = &mut self.qp.requester;
        if self.qp.attributes.service.is_reliable() {
            (requester.next, requester.recovery) = (requester.acked, Recovery::default());
            requester.ack_timer.stop();
        }
        self.wake_sender();
    }

    fn retry_once(&mut self, cause: Counter) {
        if !self.qp.requester.recovery.is_resending {
            self.count(cause);
            self.retry();
        }
    }

    fn wait_for_receiver(&mut self, timer: u8) {
        self.count(Counter::RnrNaksReceived);
        let (requester, allowed) = (&mut self.qp.requester, self.qp.attributes.rnr_retry);
        let recovery = &mut requester.recovery;
        if recovery.pause(self.cx.now()).is_some() {
            return;
        }
        if allowed != RETRY_FOR_EVER && recovery.rnr_retries >= allowed {
            return self.fail_oldest(Status::RnrRetriesExceeded);
        }
        *recovery = Recovery {
            rnr_retries: recovery.rnr_retries.saturating_add(1),
            is_resending: true,
            is_probing: true,
            not_before: self.cx.now() + rnr_delay(timer),
            ..Recovery::default()
        };
        requester.next = requester.acked;
        requester.ack_timer.stop();
        self.wake_sender();
    }

    #[inline]
    pub fn receive_response(&mut self, train: &Train) {
        let requester = &self.qp.requester;
        let ahead = psn_distance(train.header.psn, requester.psn_at(requester.acked));
        if ahead < 0 && ahead.unsigned_abs() < train.packets {
            return self.receive_response(&train.without(ahead.unsigned_abs()));
        }
        let position = requester.acked.saturating_add_signed(ahead.into());
        if ahead < 0 || position >= requester.unsent {
            return; // A duplicate, or a ghost of some earlier connection.
        }
        // Any response acknowledges all that came before it, and an ACK its own packet too.
        let is_ack = train.header.body == Body::Acknowledge(Aeth::Ack);
        if !self.acknowledge(position + u64::from(is_ack)) {
            return self.retry_once(Counter::ImpliedNaks);
        }
        match train.header.body {
            Body::Acknowledge(Aeth::Ack) => {}
            Body::Acknowledge(Aeth::NotReady(timer)) => self.wait_for_receiver(timer),
            Body::Acknowledge(Aeth::Nak(Nak::Sequence)) => {
                self.retry_once(Counter::SequenceNaksReceived)
            }
            Body::Acknowledge(Aeth::Nak(Nak::InvalidRequest)) => {
                self.fail_oldest(Status::RemoteInvalidRequest)
            }
            Body::Acknowledge(Aeth::Nak(Nak::RemoteAccess)) => {
                self.fail_oldest(Status::RemoteAccess)
            }
            Body::Acknowledge(Aeth::Nak(Nak::RemoteOperation)) => {
                self.fail_oldest(Status::RemoteOperation)
            }
            _ => match self.place_response(train) {
                Ok(true) => self.progress_to(position + u64::from(train.packets)),
                Ok(false) => self.qp.requester.recovery.is_resending = true,
                Err(status) => self.fail_oldest(status),
            },
        }
    }

    /// Takes everything before `position` as received. `false` if a read or an atomic before it
    /// still lacks its response, which must then have been lost.
    #[inline]
    fn acknowledge(&mut self, position: u64) -> bool {
        let requester = &self.qp.requester;
        let mut earlier = requester
            .started
            .iter()
            .take_while(|each| each.start < position);
        let unanswered = earlier.find(|each| each.request.operation.fetches());
        let reached = unanswered.map_or(position, |each| each.start.max(requester.acked));
        if reached > requester.acked {
            self.progress_to(reached);
        }
        reached == position
    }

    #[inline]
    fn progress_to(&mut self, position: u64) {
        let requester = &mut self.qp.requester;
        requester.acked = position;
        requester.next = requester.next.max(position);
        requester.recovery = Recovery::default();
        if position < requester.unsent {
            self.await_acknowledgement();
        } else {
            requester.ack_timer.stop();
        }
        self.retire();
        self.wake_sender();
    }

    /// Writes the data of the response that the oldest request waits for, unless its pages are absent.
    fn place_response(&mut self, train: &Train) -> Result<bool, Status> {
        let (requester, mtu) = (&self.qp.requester, self.qp.attributes.mtu);
        let oldest = requester.started.front().ok_or(Status::BadResponse)?;
        let offset = (requester.acked - oldest.start) as u32 * mtu;
        let is_whole = u64::from(train.packets) <= oldest.end - requester.acked
            && train.payload.len() == (oldest.length - offset).min(train.packets * mtu) as usize;
        let original;
        let data = match (train.header.body, oldest.request.operation) {
            (Body::ReadResponse, Operation::Read(_)) if is_whole => train.payload.reader(),
            (Body::AtomicResponse(value), Operation::Atomic(_, atomic)) => {
                // Only the answer of 8 bytes can be had in the host's order.
                let size = atomic.size() as usize;
                original = if size == 8 {
                    value.to_le_bytes()
                } else {
                    (value << 32).to_be_bytes()
                };
                Reader::of_bytes(&original[..size])
            }
            _ => return Err(Status::BadResponse),
        };
        let claim = self.claim(Access::LOCAL_WRITE);
        let keys = self.adapter.keys();
        match keys.scatter(
            self.cx.memory,
            claim,
            &oldest.request.segments,
            offset.into(),
            data,
        ) {
            Ok(()) => Ok(true),
            Err(error) if self.awaits_send_pages(error, 0) => Ok(false),
            Err(error) => {
                self.cx.misuse(format_args!(
                    "QP {:#x} cannot place a response: {error}",
                    self.number
                ));
                Err(Status::LocalProtection)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rnr_codes_follow_the_standard_table() {
        let micros = [0, 1, 2, 3, 4, 5, 12, 31].map(|code| rnr_delay(code).as_micros());
        assert_eq!(micros, [655_360, 10, 20, 30, 40, 60, 640, 491_520]);
    }
}
