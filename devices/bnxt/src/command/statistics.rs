//! The counters of the port, of each statistics context, and of the RoCE transport.

use std::time::Duration;

use firmware_model::Context;
use firmware_model::clock::Timer;
use firmware_model::ethernet::{Cast, Direction, Port, Protocol};
use firmware_model::ib::Counter;
use firmware_model::wire::Tally;

use super::create;
use crate::defs::*;
use crate::queues::Roce;
use crate::{Hca, Job};

const CASTS: [Cast; 3] = [Cast::Unicast, Cast::Multicast, Cast::Broadcast];

/// The first words of `ctx_hw_stats`: for each direction, packets by cast, two kinds of loss, and bytes by cast.
type Words = [[u64; 8]; 2];

/// Has the card copy its Ethernet or its RoCE counters to the host, again and again.
pub struct StatContext {
    request: StatCtxAllocIn,
    /// What the port had counted when the context was last cleared.
    origin: Words,
    update: Timer,
}

impl Hca {
    fn count(&self, request: &StatCtxAllocIn) -> Words {
        let (protocol, discards) = match request.roce() {
            true => (Protocol::Rdma, self.roce.counters[Counter::OutOfBuffer]),
            false => (Protocol::Ethernet, self.ethernet.discards),
        };
        [(Direction::Received, discards), (Direction::Transmitted, 0)].map(
            |(direction, discards)| {
                let [a, b, c] = CASTS.map(|cast| self.port.link.tally(direction, protocol, cast));
                [
                    a.packets, b.packets, c.packets, discards, 0, a.bytes, b.bytes, c.bytes,
                ]
            },
        )
    }

    pub(super) fn alloc_stat_context(
        &mut self,
        cx: &mut Context,
        request: StatCtxAllocIn,
    ) -> Result<u32, Refusal> {
        let context = StatContext {
            request,
            origin: self.count(&request),
            update: Timer::default(),
        };
        let id = create(
            cx,
            &mut self.ethernet.stat_contexts,
            ("STAT_CTX", "STAT_CTX_ALLOC"),
            context,
        )?;
        self.await_update(cx, id);
        Ok(id)
    }

    pub(super) fn clear_stat_context(&mut self, id: u32) -> Outcome {
        let origin = self.count(&exists(self.ethernet.stat_contexts.get(id))?.request);
        exists(self.ethernet.stat_contexts.get_mut(id))?.origin = origin;
        done()
    }

    fn await_update(&mut self, cx: &mut Context, id: u32) {
        if let Some(context) = self.ethernet.stat_contexts.get_mut(id)
            && let period @ 1.. = context.request.update_period_ms()
        {
            context.update.start(
                cx,
                Duration::from_millis(period.into()),
                Job::Statistics.on(id),
            );
        }
    }

    pub(crate) fn update_statistics(&mut self, cx: &mut Context, id: u32) {
        let Some(context) = self.ethernet.stat_contexts.get_mut(id) else {
            return;
        };
        if context.update.expired(cx, Job::Statistics.on(id)) {
            let (request, origin) = (context.request, context.origin);
            let counts = self
                .count(&request)
                .into_iter()
                .flatten()
                .zip(origin.into_iter().flatten());
            let bytes: Vec<_> = counts
                .flat_map(|(now, then)| now.saturating_sub(then).to_le_bytes())
                .collect();
            if let Err(error) = cx.memory.write(request.stats_dma_addr(), &bytes) {
                cx.misuse(format_args!(
                    "cannot write statistics context {id}: {error}"
                ));
            }
            self.await_update(cx, id);
        }
    }
}

pub fn write_for_port(cx: &Context, port: &Port, input: PortQstatsIn) -> Outcome {
    // Frames by cast, all frames, and all bytes.
    let count = |direction| {
        let both = |cast| {
            [Protocol::Ethernet, Protocol::Rdma]
                .map(|protocol| port.tally(direction, protocol, cast))
        };
        let tallies = CASTS.map(both);
        let sum = |of: fn(&Tally) -> u64| tallies.as_flattened().iter().map(of).sum();
        (
            tallies.map(|[a, b]| a.packets + b.packets),
            sum(|it| it.packets),
            sum(|it| it.bytes),
        )
    };
    let ([unicast, multicast, broadcast], frames, bytes) = count(Direction::Transmitted);
    let sent = TxPortStats::default()
        .with_tx_ucast_frames(unicast)
        .with_tx_mcast_frames(multicast)
        .with_tx_bcast_frames(broadcast)
        .with_tx_good_frames(frames)
        .with_tx_total_frames(frames)
        .with_tx_bytes(bytes);
    let ([unicast, multicast, broadcast], frames, bytes) = count(Direction::Received);
    let received = RxPortStats::default()
        .with_rx_ucast_frames(unicast)
        .with_rx_mcast_frames(multicast)
        .with_rx_bcast_frames(broadcast)
        .with_rx_ovrsz_frames(port.too_long)
        .with_rx_good_frames(frames)
        .with_rx_total_frames(frames + port.too_long)
        .with_rx_bytes(bytes);
    let written = cx.memory.write(input.tx_stat_host_addr(), &sent.0);
    require(
        written
            .and(cx.memory.write(input.rx_stat_host_addr(), &received.0))
            .is_ok(),
    )?;
    done()
}

pub fn for_roce(roce: &Roce) -> Outcome {
    Ok((roce
        .failures
        .with_to_retransmits(roce.counters[Counter::AckTimeouts]))
    .with_seq_err_naks_rcvd(roce.counters[Counter::SequenceNaksReceived])
    .with_rnr_naks_rcvd(roce.counters[Counter::RnrNaksReceived])
    .with_missing_resp(roce.counters[Counter::ImpliedNaks])
    .with_dup_req(roce.counters[Counter::DuplicateRequests])
    .with_res_oos_drop_count(roce.counters[Counter::OutOfSequence])
    .into())
}
