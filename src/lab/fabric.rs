//! The InfiniBand fabric of a lab file: switches, cables, and whether vrnic manages them.

use anyhow::{Context, Result, bail, ensure};
use firmware_model::subnet::{MAX_SWITCHES, SWITCH_PORTS, Topology};
use serde::Deserialize;

use super::Guest;

/// What a node's description has room for, less a closing NUL.
const MAX_NAME_BYTES: usize = 63;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Keys {
    switches: Vec<String>,
    cables: Vec<(String, String)>,
    built_in_manager: bool,
}

impl Default for Keys {
    fn default() -> Self {
        let topology = Topology::default();
        Self {
            switches: topology.switches,
            cables: Vec::new(),
            built_in_manager: topology.has_manager,
        }
    }
}

/// Switches that have names of their own and are all connected.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Keys")]
pub struct Fabric(pub Topology);

impl TryFrom<Keys> for Fabric {
    type Error = anyhow::Error;

    fn try_from(keys: Keys) -> Result<Self> {
        check_names(&keys.switches)?;
        let mut fabric = Self(Topology {
            switches: keys.switches,
            cables: Vec::new(),
            has_manager: keys.built_in_manager,
        });
        for (one, other) in &keys.cables {
            ensure!(one != other, "a cable has both ends in switch `{one}`");
            let cable = (fabric.find(one)?, fabric.find(other)?);
            fabric.0.cables.push(cable);
        }
        fabric.check_connected()?;
        Ok(fabric)
    }
}

fn check_names(names: &[String]) -> Result<()> {
    ensure!(
        (1..=MAX_SWITCHES).contains(&names.len()),
        "a fabric has 1 to {MAX_SWITCHES} switches, not {}",
        names.len()
    );
    for (index, name) in names.iter().enumerate() {
        ensure!(
            (1..=MAX_NAME_BYTES).contains(&name.len()),
            "a switch's name has 1 to {MAX_NAME_BYTES} bytes, unlike `{name}`"
        );
        ensure!(
            !names[..index].contains(name),
            "two switches are named `{name}`"
        );
    }
    Ok(())
}

impl Fabric {
    /// The switch of each guest, which is the first unless it names one.
    pub fn place(&self, guests: &[Guest]) -> Result<Vec<usize>> {
        let place = |(node, guest): (usize, &Guest)| match &guest.switch {
            Some(name) => self.find(name).with_context(|| format!("guest {node}")),
            None => Ok(0),
        };
        let places: Vec<usize> = (guests.iter().enumerate().map(place)).collect::<Result<_>>()?;

        let cable_ends = self.0.cables.iter().flat_map(|(one, other)| [one, other]);
        let cards = places
            .iter()
            .zip(guests)
            .filter(|(_, guest)| guest.model.is_infiniband());
        let plugs: Vec<usize> = cable_ends.chain(cards.map(|it| it.0)).copied().collect();
        for (switch, name) in self.0.switches.iter().enumerate() {
            let needed = plugs.iter().filter(|&&plug| plug == switch).count();
            ensure!(
                needed <= SWITCH_PORTS,
                "switch `{name}` has {SWITCH_PORTS} ports, but its cables and guests need {needed}"
            );
        }
        Ok(places)
    }

    fn find(&self, name: &str) -> Result<usize> {
        let switches = &self.0.switches;
        let index = switches.iter().position(|switch| switch == name);
        index.with_context(|| {
            let names = switches.join(", ");
            format!("unknown switch `{name}`; the switches are {names}")
        })
    }

    fn check_connected(&self) -> Result<()> {
        let switches = &self.0.switches;
        let mut is_reached = vec![false; switches.len()];
        is_reached[0] = true;
        for _ in switches {
            for &(one, other) in &self.0.cables {
                let either = is_reached[one] || is_reached[other];
                (is_reached[one], is_reached[other]) = (either, either);
            }
        }
        if let Some(island) = is_reached.iter().position(|is_reached| !is_reached) {
            let (first, island) = (&switches[0], &switches[island]);
            bail!("no cables lead from switch `{first}` to switch `{island}`");
        }
        Ok(())
    }
}
