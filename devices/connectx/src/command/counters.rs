//! The port's, the vport's and the queues' counters, in the card's layouts.

use firmware_model::ethernet::Cast::{self, Broadcast, Multicast, Unicast};
use firmware_model::ethernet::Direction::{self, Received, Transmitted};
use firmware_model::ethernet::Port;
use firmware_model::ethernet::Protocol::{Ethernet, Rdma};
use firmware_model::ib::{Counter, Counters};
use firmware_model::table::Table;
use firmware_model::timing::Congestion;

use crate::defs::*;

pub fn query_vport(port: &Port) -> Outcome {
    let counter = |direction, protocol, cast| {
        let tally = port.tally(direction, protocol, cast);
        TrafficCounter::default()
            .with_packets(tally.packets)
            .with_octets(tally.bytes)
    };
    let output = QueryVportCounterOut::default()
        .with_received_ib_unicast(counter(Received, Rdma, Unicast))
        .with_transmitted_ib_unicast(counter(Transmitted, Rdma, Unicast))
        .with_received_ib_multicast(counter(Received, Rdma, Multicast))
        .with_transmitted_ib_multicast(counter(Transmitted, Rdma, Multicast))
        .with_received_eth_broadcast(counter(Received, Ethernet, Broadcast))
        .with_transmitted_eth_broadcast(counter(Transmitted, Ethernet, Broadcast))
        .with_received_eth_unicast(counter(Received, Ethernet, Unicast))
        .with_transmitted_eth_unicast(counter(Transmitted, Ethernet, Unicast))
        .with_received_eth_multicast(counter(Received, Ethernet, Multicast))
        .with_transmitted_eth_multicast(counter(Transmitted, Ethernet, Multicast));
    Ok(output.into())
}

/// The PPCNT register. Groups other than IEEE 802.3 read as zero.
pub fn read_port(port: &Port, congestion: Congestion, query: Ppcnt) -> Vec<u8> {
    const ALL: &[Cast] = &[Unicast, Multicast, Broadcast];
    let tallies = |direction: Direction, casts: &'static [Cast]| {
        casts.iter().flat_map(move |&cast| {
            [Ethernet, Rdma].map(|protocol| port.tally(direction, protocol, cast))
        })
    };
    let frames = |direction, casts| tallies(direction, casts).map(|tally| tally.packets).sum();
    let octets = |direction| tallies(direction, ALL).map(|tally| tally.bytes).sum();
    if query.grp() != CounterGroup::IEEE_802_3 {
        return query.into();
    }
    let counters = Ieee8023Counters::default()
        .with_a_frames_transmitted_ok(frames(Transmitted, ALL))
        .with_a_frames_received_ok(frames(Received, ALL))
        .with_a_octets_transmitted_ok(octets(Transmitted))
        .with_a_octets_received_ok(octets(Received))
        .with_a_multicast_frames_xmitted_ok(frames(Transmitted, &[Multicast]))
        .with_a_broadcast_frames_xmitted_ok(frames(Transmitted, &[Broadcast]))
        .with_a_multicast_frames_received_ok(frames(Received, &[Multicast]))
        .with_a_broadcast_frames_received_ok(frames(Received, &[Broadcast]))
        .with_a_frame_too_long_errors(port.too_long)
        .with_a_pause_mac_ctrl_frames_received(congestion.pauses);
    [&query.0[..], &counters.0].concat()
}

pub fn query_congestion(congestion: Congestion) -> Outcome {
    let output = QueryCongStatisticsOut::default()
        .with_rp_cnp_handled(congestion.cnps_received)
        .with_np_ecn_marked_roce_packets(congestion.marked_packets)
        .with_np_cnp_sent(congestion.cnps_sent);
    Ok(output.into())
}

pub fn query_set(sets: &mut Table<Counters>, input: QueryQCounterIn) -> Outcome {
    let set = exists(sets.get_mut(input.counter_set_id().into()))?;
    let counter = |counter| set[counter] as u32;
    let output = QueryQCounterOut::default()
        .with_rx_write_requests(counter(Counter::WriteRequests))
        .with_rx_read_requests(counter(Counter::ReadRequests))
        .with_rx_atomic_requests(counter(Counter::AtomicRequests))
        .with_out_of_buffer(counter(Counter::OutOfBuffer))
        .with_out_of_sequence(counter(Counter::OutOfSequence))
        .with_duplicate_request(counter(Counter::DuplicateRequests))
        .with_rnr_nak_retry_err(counter(Counter::RnrNaksReceived))
        .with_packet_seq_err(counter(Counter::SequenceNaksReceived))
        .with_implied_nak_seq_err(counter(Counter::ImpliedNaks))
        .with_local_ack_timeout_err(counter(Counter::AckTimeouts));
    if input.clear() {
        *set = Counters::default();
    }
    Ok(output.into())
}
