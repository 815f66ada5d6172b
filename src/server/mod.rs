//! Serves a lab: a socket for each node, and the threads that drive the model.

mod capture;
mod host;
mod interrupts;
mod link;
mod vfio;

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use firmware_model::Lab;
pub use firmware_model::ethernet::MacAddress;
use firmware_model::lab::Settings;
pub use firmware_model::subnet::Topology;
use tokio::sync::{mpsc, oneshot};

use crate::models::Model;
pub use capture::CAPTURE_CAP;
use capture::Capture;
use host::{Host, Outlet};

pub struct Options {
    pub models: Vec<Model>,
    pub socket_dir: PathBuf,
    /// Where to write the wire's frames, as pcapng.
    pub capture: Option<PathBuf>,
    /// See [`Settings::give_up_after`].
    pub give_up_after: Duration,
    /// The InfiniBand switches, and for each node the one that its port is cabled to.
    pub topology: Topology,
    pub switch_of: Vec<usize>,
}

/// A card's socket speaks vfio-user; any other node's speaks QEMU's stream netdev.
#[derive(Clone, Debug)]
pub struct Node {
    pub model: Model,
    pub mac: MacAddress,
    pub socket: PathBuf,
}

#[derive(Debug)]
pub enum Event {
    Connected(usize),
    Disconnected(usize),
    /// The lab cannot serve the node properly, so the run proves nothing.
    Failed {
        node: usize,
        cause: String,
    },
}

/// Something that a driver asked for and the model lacks.
#[derive(Clone, Debug)]
pub struct Gap {
    pub node: usize,
    pub name: String,
    pub count: u64,
}

#[derive(Default, Debug)]
pub struct Findings {
    pub gaps: Vec<Gap>,
    /// The cause of each [`Event::Failed`], and any failure to write the capture.
    pub errors: Vec<String>,
    pub capture_cut: bool,
    /// Each node's traffic on the switch.
    pub counters: Vec<BTreeMap<&'static str, u64>>,
}

pub struct Server {
    host: Arc<Host>,
    nodes: Vec<Node>,
    /// Dropping this ends the links.
    _links: oneshot::Sender<()>,
}

impl Server {
    pub fn start(options: Options) -> io::Result<(Self, mpsc::UnboundedReceiver<Event>)> {
        let Options {
            models,
            socket_dir,
            capture,
            give_up_after,
            topology,
            switch_of,
        } = options;
        let mut lab = Lab::new(Settings {
            give_up_after,
            capture: capture.is_some(),
            topology,
        });
        let (mut nodes, mut outlets) = (Vec::new(), Vec::new());
        let (mut cards, mut links) = (Vec::new(), Vec::new());
        for (index, model) in models.into_iter().enumerate() {
            let [high, low] = (index as u16 + 1).to_be_bytes();
            let mac = MacAddress([0x02, b'v', b'r', 0, high, low]);
            let socket = socket_dir.join(format!("nic{index}.sock"));
            let listener = listen(&socket)?;
            if let Some(card) = model.card(mac) {
                outlets.push(Outlet::Card(interrupts::Interrupts::new(
                    card.identity().msix.vectors,
                )));
                cards.push((lab.add_card(card, switch_of[index]), listener));
            } else {
                outlets.push(Outlet::Link(None));
                links.push((lab.add_link(), listener));
            }
            nodes.push(Node { model, mac, socket });
        }

        let capture = capture.as_deref().map(Capture::create).transpose()?;
        let (events, receiver) = mpsc::unbounded_channel();
        let host = Arc::new(Host::new(lab, outlets, capture, events));
        let (stop_links, links_stopped) = oneshot::channel();
        let server = Self {
            host,
            nodes,
            _links: stop_links,
        };
        server.spawn("pump".into(), |host| host.pump())?;
        for (node, listener) in cards {
            server.spawn(format!("card{node}"), move |host| {
                vfio::serve(&host, node, listener)
            })?;
        }
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        server.spawn("links".into(), move |host| {
            for (node, listener) in links {
                runtime.spawn(link::serve(host.clone(), node, listener));
            }
            runtime.block_on(links_stopped).ok();
        })?;
        Ok((server, receiver))
    }

    fn spawn(&self, name: String, work: impl FnOnce(Arc<Host>) + Send + 'static) -> io::Result<()> {
        let host = self.host.clone();
        thread::Builder::new()
            .name(name)
            .spawn(move || work(host))
            .map(drop)
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Notes a guest's mark on the device clock.
    pub fn mark(&self, name: &str) {
        tracing::info!(at = ?self.host.now(), "mark {name:?}");
    }

    pub fn stop(self) -> Findings {
        let mut findings = self.host.inspect(|lab| Findings {
            gaps: lab
                .gaps()
                .map(|(node, name, count)| Gap {
                    node,
                    name: name.into(),
                    count,
                })
                .collect(),
            counters: (0..self.nodes.len())
                .map(|node| counters(lab, node))
                .collect(),
            ..Findings::default()
        });
        let (errors, capture) = self.host.finish();
        findings.errors = errors;
        match capture.map(Capture::finish) {
            Some(Ok(was_cut)) => findings.capture_cut = was_cut,
            Some(Err(error)) => findings
                .errors
                .push(format!("cannot write the capture: {error}")),
            None => {}
        }
        findings
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.host.stop();
        for node in &self.nodes {
            // A card's thread waits in `accept`, and looks at the flag after each connection.
            UnixStream::connect(&node.socket).ok();
            fs::remove_file(&node.socket).ok();
        }
    }
}

fn listen(path: &Path) -> io::Result<UnixListener> {
    let named = |error: io::Error| {
        io::Error::new(
            error.kind(),
            format!("cannot listen on {}: {error}", path.display()),
        )
    };
    let listener = UnixListener::bind(path).map_err(named)?;
    fs::set_permissions(path, Permissions::from_mode(0o600)).map_err(named)?;
    Ok(listener)
}

fn counters(lab: &Lab, node: usize) -> BTreeMap<&'static str, u64> {
    let traffic = lab.traffic(node);
    BTreeMap::from([
        ("sent_packets", traffic.sent.packets),
        ("sent_bytes", traffic.sent.bytes),
        ("received_packets", traffic.received.packets),
        ("received_bytes", traffic.received.bytes),
        ("overflows", traffic.overflows),
    ])
}
