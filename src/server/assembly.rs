//! Makes the model of the lab that a lab file describes.

use anyhow::Result;
use firmware_model::Lab;
use firmware_model::lab::Settings;

use crate::lab;

/// The host links follow the nodes. Of `recordings`, only what is to be recorded counts.
pub fn assemble(plan: &lab::Lab, recordings: Settings) -> Result<Lab> {
    let (nodes, fabric) = (plan.nodes(), plan.fabric());
    let switches = fabric.place(&nodes)?;
    let mut timing = plan.timing.settings(&nodes);
    if let Some(timing) = &mut timing {
        timing.profiles.extend(plan.host_links.iter().map(|_| None));
    }
    let mut lab = Lab::new(Settings {
        give_up_after: plan.give_up_after.0,
        topology: fabric.0,
        seed: plan.faults.seed,
        command_timeout: plan.faults.command_timeout.map(|timeout| timeout.0),
        direct_wqe: plan.direct_wqe,
        stops_at_rules: plan.has_debugger,
        timing,
        ..recordings
    });
    for (index, (node, switch)) in nodes.iter().zip(switches).enumerate() {
        match node.model.card(plan.mac_of(index)) {
            Some(card) => lab.add_card(card, switch),
            None => lab.add_link(),
        };
    }
    for _ in &plan.host_links {
        lab.add_link();
    }
    plan.faults.rules().for_each(|rule| lab.add_rule(rule));
    Ok(lab)
}
