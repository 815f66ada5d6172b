//! The control socket, for `vrnic ctl`: one request in JSON for each connection, and one answer.

use std::io;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use firmware_model::Lab;
use firmware_model::faults::{self, Holding};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::Node;
use super::host::Host;
use crate::faults::FaultFile;
use crate::yaml::MAX_FILE_BYTES;

pub const SOCKET: &str = "control.sock";

#[derive(Serialize, Deserialize)]
pub enum Request {
    Functions,
    /// Those of these types, or all but pages if there are none.
    Objects(Vec<String>),
    Counters,
    Held,
    Rules,
    Violations,
    Add {
        path: PathBuf,
        text: String,
    },
    Fire(String),
    Remove(String),
    Release(Holding),
    Discard(Holding),
    Fault {
        guest: usize,
        name: String,
    },
}

/// The rows of a table, or why the request is refused.
pub type Answer = Result<Vec<Value>, String>;

pub(super) async fn serve(
    host: Arc<Host>,
    nodes: Vec<Node>,
    listener: UnixListener,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    loop {
        let (stream, _) = listener.accept().await?;
        tokio::spawn(converse(host.clone(), nodes.clone(), stream));
    }
}

async fn converse(host: Arc<Host>, nodes: Vec<Node>, mut stream: UnixStream) -> Result<()> {
    // JSON's escapes can make a file six times as long.
    let mut request = Vec::new();
    (&mut stream)
        .take(8 * MAX_FILE_BYTES)
        .read_to_end(&mut request)
        .await?;
    let request = serde_json::from_slice(&request)?;
    if let Some(answer) = host.contain(0, || carry_out(&host, &nodes, request)) {
        let answer: Answer = answer.map_err(|error| format!("{error:#}"));
        stream.write_all(&serde_json::to_vec(&answer)?).await?;
    }
    Ok(())
}

fn rows(items: impl IntoIterator<Item = impl Serialize>) -> Result<Vec<Value>> {
    Ok(items
        .into_iter()
        .map(serde_json::to_value)
        .collect::<Result<_, _>>()?)
}

#[derive(Serialize)]
struct InGuest<T> {
    guest: usize,
    #[serde(flatten)]
    row: T,
}

fn carry_out(host: &Host, nodes: &[Node], request: Request) -> Result<Vec<Value>> {
    let guests = 0..nodes.len();
    match request {
        Request::Functions => rows(nodes.iter().zip(guests).map(|(node, guest)| {
            let cable = if host.inspect(|lab| lab.has_cable(guest)) { "in" } else { "out" };
            json!({"guest": guest, "model": node.model.name(), "mac": node.mac.to_string(), "cable": cable, "socket": node.socket})
        })),
        Request::Objects(types) => rows(guests.flat_map(|guest| {
            let mut objects = host.inspect(|lab| lab.objects(guest));
            objects.retain(|it| types.contains(&it.kind) || types.is_empty() && it.kind != "PAGE");
            objects.into_iter().map(move |row| InGuest { guest, row })
        })),
        Request::Counters => rows(guests.flat_map(|guest| {
            let counters = host.inspect(|lab| lab.counters(guest)).into_iter();
            counters.map(move |(name, count)| json!({"guest": guest, "name": name, "count": count}))
        })),
        Request::Held => rows(host.inspect(Lab::held)),
        Request::Rules => rows(host.inspect(|lab| lab.rules())),
        Request::Violations => rows(host.inspect(|lab| lab.violations().to_vec())),
        Request::Add { path, text } => {
            let vocabularies: Vec<_> = nodes.iter().map(|node| node.model.vocabulary()).collect();
            let others = host.inspect(|lab| lab.rules());
            let others: Vec<_> = others.iter().map(|rule| &*rule.name).collect();
            let file = FaultFile::parse(&text, &path, &vocabularies, &others)?;
            ensure!(file.has_only_rules(), "{}: a running lab takes only rules; give the rest to --faults", path.display());
            host.drive(|lab| file.rules().for_each(|rule| lab.add_rule(rule)));
            Ok(Vec::new())
        }
        Request::Fire(rule) => Ok(host.drive(|lab| lab.fire_rule(&rule)).map(|()| Vec::new())?),
        Request::Remove(rule) => Ok(host.drive(|lab| lab.remove_rule(&rule)).map(|()| Vec::new())?),
        Request::Release(which) => counted("released", host.drive(|lab| lab.release(&which))),
        Request::Discard(which) => counted("discarded", host.drive(|lab| lab.discard(&which))),
        Request::Fault { guest, name } => {
            ensure!(guests.contains(&guest), "the lab has no guest {guest}");
            let known = &nodes[guest].model.vocabulary().faults;
            ensure!(
                known.iter().any(|fault| fault.name.eq_ignore_ascii_case(&name)),
                faults::unknown("fault", &name, known.iter().map(|fault| fault.name))
            );
            host.drive(|lab| lab.cause(guest, &name));
            Ok(Vec::new())
        }
    }
}

fn counted(verb: &str, count: usize) -> Result<Vec<Value>> {
    ensure!(
        count > 0,
        "no such item is held; `vrnic ctl held` lists them"
    );
    Ok(vec![json!({verb: count})])
}
