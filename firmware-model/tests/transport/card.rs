//! A minimal card with one QP, whose queues are lists that a test fills.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use firmware_model::clock::Task;
use firmware_model::contract::Id;
use firmware_model::ethernet::Headers;
use firmware_model::faults::Fault;
use firmware_model::hook::Step;
use firmware_model::ib::roce::RocePort;
use firmware_model::ib::*;
use firmware_model::iwarp::{self, Burst, Control, Offload, Order};
use firmware_model::keys::Keys;
use firmware_model::pci::{Identity, Msix, RegisterMap};
use firmware_model::subnet::PortEvent;
use firmware_model::trace::Readings;
use firmware_model::wire::Frame;
use firmware_model::{Card, Context};

use crate::rig::{KEY, QP};

/// A length and an extra.
type Message = (u32, Extra);

pub struct Queues {
    pub keys: Keys,
    port: RocePort,
    statistics: iwarp::Statistics,
    pub counters: Counters,
    pub sends: VecDeque<SendRequest>,
    pub receives: VecDeque<ReceiveRequest>,
    pub sent: Vec<(u32, Result<(), Status>)>,
    pub received: Vec<(u32, Result<Message, Status>)>,
    pub events: Vec<QpEvent>,
    /// States to move through at the next doorbell.
    pub moves: Vec<State>,
    /// A connection to take over at the next doorbell.
    pub offload: Option<Offload>,
}

impl Queues {
    pub fn new(keys: Keys, port: RocePort) -> Self {
        Self {
            keys,
            port,
            statistics: iwarp::Statistics::default(),
            counters: Counters::default(),
            sends: VecDeque::new(),
            receives: VecDeque::new(),
            sent: Vec::new(),
            received: Vec::new(),
            events: Vec::new(),
            moves: Vec::new(),
            offload: None,
        }
    }
}

impl Adapter for Queues {
    fn keys(&mut self) -> &mut Keys {
        &mut self.keys
    }

    fn roce_port(&mut self) -> Option<&mut RocePort> {
        Some(&mut self.port)
    }

    fn counters(&mut self, _: u8) -> Option<&mut Counters> {
        Some(&mut self.counters)
    }

    fn next_send(&mut self, _: &mut Context, _: u32) -> Option<SendRequest> {
        self.sends.pop_front()
    }

    fn next_receive(&mut self, _: &mut Context, _: u32, _: Option<u32>) -> Option<ReceiveRequest> {
        self.receives.pop_front()
    }

    fn xrc_queue_pd(&mut self, _: u32, _: u32) -> Option<u32> {
        Some(0)
    }

    fn execute(&mut self, _: &mut Context, _: u32, _: &SendRequest) -> Result<(), Status> {
        self.keys.get_mut(KEY >> 8).unwrap().valid = false;
        Ok(())
    }

    fn complete_send(
        &mut self,
        _: &mut Context,
        _: u32,
        request: &SendRequest,
        result: Result<(), Status>,
    ) {
        self.sent.push((request.tag, result));
    }

    fn complete_receive(
        &mut self,
        _: &mut Context,
        _: u32,
        request: &ReceiveRequest,
        result: Result<Received, Status>,
    ) {
        self.received.push((
            request.tag,
            result.map(|received| (received.length, received.extra)),
        ));
    }

    fn raise(&mut self, _: &mut Context, _: u32, event: QpEvent) {
        self.events.push(event);
    }
}

impl iwarp::Adapter for Queues {
    fn keys(&mut self) -> &mut Keys {
        &mut self.keys
    }

    fn statistics(&mut self) -> &mut iwarp::Statistics {
        &mut self.statistics
    }

    fn transmit(&mut self, cx: &mut Context, burst: Burst) {
        cx.transmit(Frame::Burst(burst));
    }

    fn next_send(&mut self, _: &mut Context, _: u32) -> Option<SendRequest> {
        self.sends.pop_front()
    }

    fn next_receive(&mut self, _: &mut Context, _: u32) -> Option<ReceiveRequest> {
        self.receives.pop_front()
    }

    fn execute(&mut self, _: &mut Context, _: u32, _: &SendRequest) -> Result<(), iwarp::Failure> {
        unreachable!("no test posts a local operation")
    }

    fn complete_send(&mut self, _: &mut Context, _: u32, request: &SendRequest) {
        self.sent.push((request.tag, Ok(())));
    }

    fn complete_receive(
        &mut self,
        _: &mut Context,
        _: u32,
        request: &ReceiveRequest,
        message: iwarp::Received,
    ) {
        self.received
            .push((request.tag, Ok((message.length, Extra::None))));
    }

    fn raise(&mut self, _: &mut Context, _: u32, report: iwarp::Report) {
        if let iwarp::Event::Failed(..) = report.event {
            self.events.push(QpEvent::Fatal);
        }
    }

    fn divert(&mut self, _: &mut Context, _: u32, _: u32, _: &[u8]) -> bool {
        false
    }
}

pub struct TestCard {
    pub engine: Engine,
    pub iwarp: iwarp::Engine,
    pub queues: Arc<Mutex<Queues>>,
}

impl Card for TestCard {
    fn identity(&self) -> Identity {
        let msix = Msix {
            vectors: 1,
            bar: 0,
            table_offset: 0,
            pending_offset: 0,
        };
        Identity {
            vendor: 1,
            device: 1,
            subsystem: 0,
            revision: 0,
            class: 0,
            bars: &[],
            msix,
            has_intx: false,
            express: None,
            vendor_registers: &[],
            registers: &RegisterMap {
                is_big_endian: false,
                named: &[],
            },
        }
    }

    fn read(&mut self, _: &mut Context, _: u8, _: u64, _: usize) -> u64 {
        self.engine.get(QP).unwrap().state() as u64
    }

    fn write(&mut self, cx: &mut Context, _: u8, _: u64, _: &[u8]) {
        let queues = &mut *self.queues.lock().unwrap();
        let attributes = self.engine.get(QP).unwrap().attributes;
        for state in std::mem::take(&mut queues.moves) {
            self.engine.modify(cx, queues, QP, attributes, state);
        }
        self.engine.ring(cx, queues, QP);
        if let Some(offload) = queues.offload.take() {
            self.iwarp.connect(cx, queues, QP, offload, None);
        }
        self.iwarp.order(cx, queues, QP, Order::Ring);
    }

    fn reset(&mut self) {}

    fn port_changed(&mut self, _: &mut Context, _: PortEvent) {}

    fn receive(&mut self, cx: &mut Context, frame: &Frame) {
        if let Some(train) = frame.train() {
            self.engine
                .receive(cx, &mut *self.queues.lock().unwrap(), &train);
        } else if let Frame::Ethernet(bytes) = frame
            && let Some(burst) = Burst::decode(bytes, &Headers::parse(bytes))
        {
            self.receive_burst(cx, &burst);
        }
    }

    fn receive_burst(&mut self, cx: &mut Context, burst: &Burst) {
        if let Some(qp) = self.iwarp.owner(&burst.flow, burst.control == Control::Fin) {
            self.iwarp
                .receive(cx, &mut *self.queues.lock().unwrap(), qp, burst.clone());
        }
    }

    fn run(&mut self, cx: &mut Context, task: Task) {
        let queues = &mut *self.queues.lock().unwrap();
        match task {
            Task::Transport(task) => self.engine.run(cx, queues, task),
            Task::Connection(task) => self.iwarp.run(cx, queues, task),
            Task::Card { .. } => unreachable!("it has no job of its own"),
        }
    }

    fn resume(&mut self, cx: &mut Context, step: Box<dyn Any>) {
        self.engine.resume(
            cx,
            &mut *self.queues.lock().unwrap(),
            *step.downcast().unwrap(),
        );
    }

    fn samples(&self) -> Vec<Box<dyn Step>> {
        Vec::new()
    }

    fn blank_events(&self) -> Vec<Box<dyn Step>> {
        Vec::new()
    }

    fn faults(&self) -> &'static [Fault] {
        &[]
    }

    fn suffer(&mut self, _: &mut Context, _: Fault) {}

    fn object_types(&self) -> &'static [&'static str] {
        &[]
    }

    fn inspect(&self, _: Id) -> Option<Readings> {
        None
    }
}
