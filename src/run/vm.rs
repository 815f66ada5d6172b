//! One running QEMU: starts it, logs what it writes, and reports what happens in it.

use std::path::Path;
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::Child;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;

use super::kernel_log::{self, Sign};
use super::output::{Lines, Printer};
use super::protocol::{Message, Order, Piece, Splitter};
use super::{monitor, shell};
use crate::evidence::{Evidence, Log, LogKind};
use crate::guest::Input;
use crate::host;
use crate::qemu::{Arguments, Qemu};

#[derive(Debug)]
pub enum Event {
    Agent(Message),
    Kernel(Sign, String),
    /// The guest turned itself off.
    PoweredOff,
    /// Its vCPUs have stopped, or go on.
    Runs(bool),
    /// QEMU, the link to it, or a log failed.
    Broken(String),
}

pub struct Launch<'a> {
    pub node: usize,
    pub qemu: &'a Qemu,
    pub arguments: Arguments,
    pub input: Input,
    pub token: &'a str,
    pub socket_folder: &'a Path,
    pub evidence: &'a Evidence,
    pub printer: Printer,
    /// Whether lines of output say which guest they are from.
    pub labelled: bool,
    pub events: UnboundedSender<(usize, Event)>,
}

pub struct Vm {
    /// Closing this kills QEMU.
    orders: UnboundedSender<Order>,
    monitor: UnboundedSender<&'static str>,
    task: JoinHandle<Vec<String>>,
}

impl Vm {
    pub fn start(mut launch: Launch) -> Result<Self> {
        let node = launch.node;
        let mut listen = |id: &str| {
            let path = launch.socket_folder.join(format!("{id}-{node}"));
            launch.arguments.connect(id, &path);
            UnixListener::bind(&path).with_context(|| format!("cannot bind {}", path.display()))
        };
        let sockets = Sockets {
            console: listen("console")?,
            agent: listen("agent")?,
            monitor: listen("monitor")?,
            input: (launch.input != Input::None)
                .then(|| listen("input"))
                .transpose()?,
        };
        let arguments = &mut launch.arguments;
        arguments
            .add("-qmp", "chardev:monitor")
            .add("-serial", "chardev:console")
            .add("-device", "virtio-serial-pci,max_ports=3,addr=0x13")
            .add("-device", "virtserialport,chardev=agent,name=agent");
        let input_device = match launch.input {
            Input::None => None,
            Input::Pipe => Some("virtserialport,chardev=input,name=input"),
            Input::Terminal(_) => Some("virtconsole,chardev=input"),
        };
        if let Some(device) = input_device {
            arguments.add("-device", device);
        }

        let log = |kind| launch.evidence.create_log(kind, node);
        let mut logs = Logs {
            console: log(LogKind::Console)?,
            output: log(LogKind::Output)?,
            qemu: log(LogKind::Qemu)?,
        };
        let program = &launch.qemu.program;
        let command_line = format!("{} {arguments}\n", program.display());
        logs.qemu.append(command_line.as_bytes())?;
        let process = host::subordinate(program)?
            .args(&arguments.0)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .context("cannot start QEMU")?;

        let watcher = Watcher {
            node,
            label: launch.labelled.then_some(node),
            token: launch.token.to_owned(),
            input: launch.input,
            printer: launch.printer,
            events: launch.events,
            terminal_open: Notify::new(),
            exited: watch::Sender::new(false),
        };
        let (orders, queue) = mpsc::unbounded_channel();
        let (monitor, commands) = mpsc::unbounded_channel();
        let task = tokio::spawn(watcher.watch(process, sockets, logs, queue, commands));
        Ok(Self {
            orders,
            monitor,
            task,
        })
    }

    pub fn set_running(&self, runs: bool) {
        let _ = self.monitor.send(if runs { "cont" } else { "stop" });
    }

    pub fn send(&self, order: Order) {
        // If QEMU has gone, an event says so.
        let _ = self.orders.send(order);
    }

    /// Kills QEMU. The task ends with the logs, and gives the names of those that were cut.
    pub fn stop(self) -> JoinHandle<Vec<String>> {
        self.task
    }
}

struct Sockets {
    console: UnixListener,
    agent: UnixListener,
    monitor: UnixListener,
    input: Option<UnixListener>,
}

struct Logs {
    console: Log,
    output: Log,
    qemu: Log,
}

struct Watcher {
    node: usize,
    label: Option<usize>,
    token: String,
    input: Input,
    printer: Printer,
    events: UnboundedSender<(usize, Event)>,
    terminal_open: Notify,
    exited: watch::Sender<bool>,
}

impl Watcher {
    async fn watch(
        self,
        mut process: Child,
        sockets: Sockets,
        mut logs: Logs,
        mut orders: UnboundedReceiver<Order>,
        commands: UnboundedReceiver<&'static str>,
    ) -> Vec<String> {
        let stderr = process.stderr.take().expect("it was piped");
        let stop = Notify::new();
        let (status, last_complaint, ..) = tokio::join!(
            self.wait_or_kill(&mut process, &stop),
            self.read_complaints(stderr, &mut logs.qemu),
            self.read_console(&sockets.console, &mut logs.console),
            self.talk_to_agent(&sockets.agent, &mut logs.output, &mut orders, &stop),
            self.talk_to_monitor(&sockets.monitor, commands),
            self.relay_shell(sockets.input.as_ref()),
        );
        match status {
            None => {}
            // QEMU also exits with 0 when a signal stops it.
            Some(status) if status.success() && !last_complaint.contains("terminating on") => {
                self.report(Event::PoweredOff);
            }
            Some(status) => {
                let cause = format!("QEMU ended with {status}. {last_complaint}");
                self.report(Event::Broken(cause.trim_end().to_owned()));
            }
        }
        let logs = [logs.console, logs.output, logs.qemu].into_iter();
        logs.filter_map(Log::name_if_cut).collect()
    }

    /// Returns QEMU's status if it ended by itself.
    async fn wait_or_kill(&self, process: &mut Child, stop: &Notify) -> Option<ExitStatus> {
        let status = tokio::select! {
            biased;
            status = process.wait() => status.ok(),
            () = stop.notified() => process.kill().await.ok().and(None),
        };
        self.exited.send_replace(true);
        status
    }

    async fn until_exit(&self) {
        let _ = self.exited.subscribe().wait_for(|&exited| exited).await;
    }

    async fn accept(&self, listener: &UnixListener) -> Option<UnixStream> {
        tokio::select! {
            biased;
            connection = listener.accept() => connection.ok().map(|(stream, _)| stream),
            () = self.until_exit() => None,
        }
    }

    /// Returns the last line that QEMU wrote.
    async fn read_complaints(&self, stderr: impl AsyncRead + Unpin, log: &mut Log) -> String {
        let mut last = String::new();
        self.read_lines(stderr, log, |line| {
            // QEMU stays, but the guest never runs again.
            if line.starts_with("KVM internal error") || line.starts_with("KVM: entry failed") {
                self.report(Event::Broken(line.to_owned()));
            }
            line.clone_into(&mut last);
        })
        .await;
        last
    }

    async fn read_console(&self, listener: &UnixListener, log: &mut Log) {
        let Some(console) = self.accept(listener).await else {
            return;
        };
        self.read_lines(console, log, |line| {
            if let Some((sign, message)) = kernel_log::classify(line) {
                self.report(Event::Kernel(sign, message.to_owned()));
            }
        })
        .await;
    }

    /// Every line is seen, even after the log is full.
    async fn read_lines(
        &self,
        source: impl AsyncRead + Unpin,
        log: &mut Log,
        mut see: impl FnMut(&str),
    ) {
        let mut lines = Lines::default();
        let mut see = |line: Vec<u8>| see(String::from_utf8_lossy(&line).trim_end());
        read_all(source, |bytes| {
            self.append(log, bytes);
            lines.feed(bytes).into_iter().for_each(&mut see);
        })
        .await;
        lines.unfinished().map(see);
    }

    async fn talk_to_agent(
        &self,
        listener: &UnixListener,
        log: &mut Log,
        orders: &mut UnboundedReceiver<Order>,
        stop: &Notify,
    ) {
        let (lines, mut outbox) = mpsc::unbounded_channel();
        // Kept apart from the writing, so that a guest that reads nothing can still be stopped.
        let take_orders = async {
            while let Some(order) = orders.recv().await {
                let _ = lines.send(format!("{order}\n"));
            }
            stop.notify_one();
            std::future::pending().await
        };
        let converse = async {
            if let Some(mut agent) = self.accept(listener).await {
                let (from_agent, mut to_agent) = agent.split();
                let write = async {
                    while let Some(line) = outbox.recv().await {
                        let _ = to_agent.write_all(line.as_bytes()).await;
                    }
                };
                tokio::select! {
                    () = self.read_agent(from_agent, log) => {}
                    () = write => {}
                }
            }
            self.until_exit().await;
        };
        tokio::select! {
            () = take_orders => {}
            () = converse => {}
        }
    }

    async fn read_agent(&self, agent: impl AsyncRead + Unpin, log: &mut Log) {
        let mut splitter = Splitter::new(&self.token);
        let mut lines = Lines::default();
        read_all(agent, |bytes| {
            for piece in splitter.feed(bytes) {
                match piece {
                    Piece::Output(bytes) => {
                        let kept = self.append(log, &bytes);
                        self.printer.print_lines(self.label, lines.feed(kept));
                    }
                    Piece::Message(Message::TerminalOpen) => self.terminal_open.notify_one(),
                    Piece::Message(message) => self.report(Event::Agent(message)),
                }
            }
        })
        .await;
        self.printer.print_lines(self.label, lines.unfinished());
    }

    async fn talk_to_monitor(
        &self,
        listener: &UnixListener,
        commands: UnboundedReceiver<&'static str>,
    ) {
        if let Some(socket) = self.accept(listener).await {
            // It fails only with QEMU, whose exit says more.
            let _ = monitor::converse(socket, commands, |event| self.report(event)).await;
        }
    }

    async fn relay_shell(&self, listener: Option<&UnixListener>) {
        if let Some(listener) = listener
            && let Some(socket) = self.accept(listener).await
        {
            shell::relay(socket, &self.input, &self.terminal_open, &self.printer).await;
        }
    }

    fn append<'a>(&self, log: &mut Log, bytes: &'a [u8]) -> &'a [u8] {
        log.append(bytes).unwrap_or_else(|error| {
            self.report(Event::Broken(format!("{error:#}")));
            &[]
        })
    }

    fn report(&self, event: Event) {
        tracing::debug!(node = self.node, ?event);
        let _ = self.events.send((self.node, event));
    }
}

async fn read_all(mut source: impl AsyncRead + Unpin, mut consume: impl FnMut(&[u8])) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = source.read(&mut buffer).await {
        consume(&buffer[..length]);
    }
}
