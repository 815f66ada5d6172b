//! DCQCN: when the switch marks a packet, and how a sender's rate follows the CNPs that come back.

use super::{Picos, Scale};

/// Marking starts with this much in a port's queue, and takes every packet from the second.
const MARKING: std::ops::Range<usize> = 32 << 10..200 << 10;
const CHANCE_BEFORE_CERTAINTY: f32 = 0.01;
/// A receiver notifies a flow this often at most, and a sender reviews its rate this often.
const CNP_INTERVAL_NS: f64 = 50_000.0;
const REVIEW_INTERVAL_NS: f64 = 55_000.0;
const GAIN: f64 = 1.0 / 256.0;
/// Reviews before the target starts to rise, and then again before it rises ten times as fast.
const REVIEWS_PER_PHASE: u32 = 5;
/// Both are shares of the link's rate.
const INCREASE: f64 = 0.001;
const LOWEST: f64 = 0.001;

pub fn chance_of_marking(queued: usize) -> f32 {
    if queued >= MARKING.end {
        return 1.0;
    }
    CHANCE_BEFORE_CERTAINTY * queued.saturating_sub(MARKING.start) as f32 / MARKING.len() as f32
}

/// The rate of a flow that has met congestion, as a share of its link's.
pub struct Rate {
    current: f64,
    target: f64,
    alpha: f64,
    reviews: u32,
    next_review: Picos,
    next_cnp: Picos,
    pub next_packet: Picos,
}

impl Default for Rate {
    fn default() -> Self {
        Self {
            current: 1.0,
            target: 1.0,
            alpha: 1.0,
            reviews: 0,
            next_review: Picos::MAX,
            next_cnp: 0,
            next_packet: 0,
        }
    }
}

impl Rate {
    /// Whether the receiver answers a marked packet with a CNP.
    pub fn notifies(&mut self, now: Picos, scale: Scale) -> bool {
        let is_due = now >= self.next_cnp;
        if is_due {
            self.next_cnp = now + scale.nanos(CNP_INTERVAL_NS);
        }
        is_due
    }

    pub fn cut(&mut self, now: Picos, scale: Scale) {
        self.review(now, scale);
        self.target = self.current;
        self.current = (self.current * (1.0 - self.alpha / 2.0)).max(LOWEST);
        self.alpha += GAIN * (1.0 - self.alpha);
        (self.reviews, self.next_review) = (0, now + scale.nanos(REVIEW_INTERVAL_NS));
    }

    /// Spaces out a packet that takes `cost` on the link.
    pub fn spend(&mut self, now: Picos, cost: Picos, scale: Scale) {
        self.review(now, scale);
        self.next_packet = self.next_packet.max(now) + (cost as f64 / self.current) as Picos;
    }

    fn review(&mut self, now: Picos, scale: Scale) {
        while self.next_review <= now {
            let phase = (self.reviews / REVIEWS_PER_PHASE).min(2) as usize;
            self.target = (self.target + [0.0, INCREASE, 10.0 * INCREASE][phase]).min(1.0);
            self.current = self.current.midpoint(self.target);
            self.alpha *= 1.0 - GAIN;
            self.reviews += 1;
            self.next_review += scale.nanos(REVIEW_INTERVAL_NS);
            // All is forgotten by now, so a long silence needs no more rounds.
            if self.alpha < GAIN {
                self.next_review = Picos::MAX;
            }
        }
    }
}
