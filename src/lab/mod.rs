//! What a lab is made of, as a lab file and the command line describe it.

mod fabric;
mod guest;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use firmware_model::contract::Check;
use firmware_model::ethernet::MacAddress;
pub use firmware_model::faults::Seconds;
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use self::fabric::Fabric;
pub use self::guest::{Guest, LEAST_MEMORY_MIB, MOST_MEMORY_MIB};
use crate::faults::FaultFile;
use crate::kernel::Source;
use crate::models::Model;
use crate::server::HostLink;
use crate::timing::{Mode, Timing};
use crate::yaml::{self, within};

pub const MAX_GUESTS: usize = 32;
pub const MOST_CARDS: usize = 4;
const MOST_HOST_LINKS: usize = 64;
/// The last host of a /24.
const LAST_ADDRESS: u32 = 254;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lab {
    pub guests: Vec<Guest>,
    pub infiniband: Option<Fabric>,
    /// IPv6 needs 1280.
    #[serde(deserialize_with = "within::<_, 1280, 9000>")]
    pub mtu: u32,
    /// How guest 0's MAC and IP addresses end. Labs that are joined need different ones.
    #[serde(deserialize_with = "within::<_, 1, LAST_ADDRESS>")]
    pub first_address: u32,
    pub host_links: Vec<HostLink>,
    /// A run fails unless each card moves this much RDMA payload.
    pub least_rdma_bytes: u64,
    pub wait_for_ports: bool,
    pub settle: Seconds,
    pub boot_timeout: Seconds,
    pub give_up_after: Seconds,
    pub direct_wqe: bool,
    pub timing: Timing,
    pub waive: Waivers,
    #[serde(skip)]
    pub faults: FaultFile,
    #[serde(skip)]
    pub has_debugger: bool,
}

impl Default for Lab {
    fn default() -> Self {
        Self {
            guests: Vec::new(),
            infiniband: None,
            mtu: 4200,
            first_address: 1,
            host_links: Vec::new(),
            least_rdma_bytes: 0,
            wait_for_ports: true,
            settle: Seconds(Duration::from_secs(1)),
            boot_timeout: Seconds(Duration::from_mins(5)),
            give_up_after: Seconds(Duration::from_secs(3)),
            direct_wqe: false,
            timing: Timing::default(),
            waive: Waivers::default(),
            faults: FaultFile::default(),
            has_debugger: false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Waivers {
    /// Emulator gaps, each by its whole name.
    #[serde(deserialize_with = "names")]
    pub gaps: Vec<String>,
    /// Kernel warnings, each by a part of its first line.
    #[serde(deserialize_with = "names")]
    pub warnings: Vec<String>,
    /// Contract checks.
    pub checks: Vec<Check>,
}

impl Lab {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&yaml::read("lab", path)?, path)
    }

    /// The file's paths start at its own folder.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let mut lab: Self = yaml::parse(text, path)?;
        let links = lab.host_links.len();
        ensure!(
            links <= MOST_HOST_LINKS,
            "{}: a lab has at most {MOST_HOST_LINKS} host links, not {links}",
            path.display()
        );
        for guest in &mut lab.guests {
            let kernel = match &mut guest.kernel {
                Source::Own(kernel) => Some(kernel),
                Source::Stock(_) => None,
            };
            // As in a shell, a program's bare name is for the search path.
            let qemu = guest.qemu.as_mut().filter(|it| it.components().count() > 1);
            for named in guest
                .modules
                .iter_mut()
                .chain(kernel)
                .chain(qemu)
                .chain(&mut guest.rdma_core)
            {
                *named = path.with_file_name("").join(&named);
            }
        }
        Ok(lab)
    }

    /// Applies `--faults`, once the guests are chosen.
    pub fn add_faults(&mut self, text: &str, path: &Path) -> Result<()> {
        let nodes: Vec<_> = self.models().into_iter().map(Model::vocabulary).collect();
        let faults = FaultFile::parse(text, path, &nodes, &[])?;
        let Waivers {
            gaps,
            warnings,
            checks,
        } = faults.waive.clone();
        self.waive.gaps.extend(gaps);
        self.waive.warnings.extend(warnings);
        self.waive.checks.extend(checks);
        self.wait_for_ports = faults.wait_for_ports.unwrap_or(self.wait_for_ports);
        self.faults = faults;
        Ok(())
    }

    /// Applies `--device` and `--guests`.
    pub fn choose_guests(&mut self, named: &[Guest], count: Option<usize>) -> Result<()> {
        ensure!(
            named.is_empty() || self.guests.is_empty(),
            "the lab file lists its guests, so --device cannot"
        );
        self.guests.extend_from_slice(named);
        if self.guests.is_empty() {
            self.guests.push(Guest::default());
        }

        let listed = self.guests.len();
        let count = count.unwrap_or(listed);
        ensure!(
            (1..=MAX_GUESTS).contains(&count),
            "a lab has 1 to {MAX_GUESTS} guests, not {count}"
        );
        ensure!(
            listed == 1 || listed == count,
            "{listed} guests are listed, but the options ask for {count}"
        );
        self.guests.resize(count, self.guests[0].clone());
        ensure!(
            !self.direct_wqe || self.models().into_iter().any(Model::has_direct_wqe),
            "the lab file asks for direct WQEs, which only hip09 and the ConnectX have"
        );
        self.check_cards()?;
        self.check_link_layer()?;
        self.fabric().place(&self.nodes()).map(drop)
    }

    fn check_cards(&self) -> Result<()> {
        for guest in self.guests.iter().filter(|it| !it.more_cards.is_empty()) {
            ensure!(
                guest.more_cards.len() < MOST_CARDS,
                "a guest has at most {MOST_CARDS} cards"
            );
            if let Some(model) = guest.models().find(|model| !model.is_card()) {
                bail!("{model} is no card, and needs a guest to itself");
            }
        }
        let models = self.models();
        ensure!(
            self.first_address + models.len() as u32 - 1 <= LAST_ADDRESS,
            "from first_address {} on, there are no {} addresses",
            self.first_address,
            models.len()
        );
        ensure!(
            self.least_rdma_bytes == 0 || models.iter().any(|model| model.is_card()),
            "least_rdma_bytes is for cards, and the lab has none"
        );
        Ok(())
    }

    /// Applies `--timing` and `--slowdown`, once the guests are chosen.
    pub fn choose_timing(&mut self, mode: Option<Mode>, slowdown: Option<u32>) -> Result<()> {
        self.timing.mode = mode.or(self.timing.mode);
        self.timing.slowdown = slowdown.unwrap_or(self.timing.slowdown);
        let is_plain = self.host_links.is_empty() && self.nodes().len() == self.guests.len();
        ensure!(
            is_plain || self.timing.mode() != Mode::Lockstep,
            "lock-step timing takes one card for each guest, and no host link"
        );
        self.timing.check(&self.nodes())
    }

    /// Every guest is promised that it can reach the others.
    fn check_link_layer(&self) -> Result<()> {
        let models = self.models();
        let Some(ethernet) = models.iter().find(|model| !model.is_infiniband()) else {
            ensure!(
                self.host_links.is_empty(),
                "a host link carries Ethernet, and the lab is InfiniBand"
            );
            return Ok(());
        };
        if let Some(infiniband) = models.iter().find(|model| model.is_infiniband()) {
            bail!(
                "{infiniband} has an InfiniBand port and {ethernet} an Ethernet port, so they \
                 cannot reach each other; run them in separate labs"
            );
        }
        ensure!(
            self.infiniband.is_none() && self.guests.iter().all(|guest| guest.switch.is_none()),
            "the lab file describes an InfiniBand fabric, but {ethernet} has an Ethernet port"
        );
        Ok(())
    }

    pub fn fabric(&self) -> Fabric {
        self.infiniband.clone().unwrap_or_default()
    }

    /// The guests with their first cards, so that each is the node of its own number. Every further
    /// card follows as a copy of its guest.
    pub fn nodes(&self) -> Vec<Guest> {
        let further = self.guests.iter().flat_map(|guest| {
            let with = |&model| Guest {
                model,
                ..guest.clone()
            };
            guest.more_cards.iter().map(with)
        });
        self.guests.iter().cloned().chain(further).collect()
    }

    /// The numbers of a guest's cards among [`Self::nodes`].
    pub fn nodes_of(&self, guest: usize) -> impl Iterator<Item = usize> + use<> {
        let further = |guest: &Guest| guest.more_cards.len();
        let first = self.guests.len() + self.guests[..guest].iter().map(further).sum::<usize>();
        let count = further(&self.guests[guest]);
        [guest].into_iter().chain(first..first + count)
    }

    /// A host link has none.
    pub fn guest_of(&self, node: usize) -> Option<usize> {
        (0..self.guests.len()).find(|&guest| self.nodes_of(guest).any(|it| it == node))
    }

    /// The number with which a node's addresses end.
    pub fn address_of(&self, node: usize) -> u8 {
        (self.first_address as usize + node) as u8
    }

    pub fn mac_of(&self, node: usize) -> MacAddress {
        MacAddress([0x02, b'v', b'r', 0, 0, self.address_of(node)])
    }

    /// By node.
    pub fn models(&self) -> Vec<Model> {
        self.nodes().iter().map(|node| node.model).collect()
    }
}

fn names<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let names = Vec::<String>::deserialize(input)?;
    if names.iter().any(|name| name.trim().is_empty()) {
        return Err(D::Error::custom("a waiver must name what it waives"));
    }
    Ok(names)
}
