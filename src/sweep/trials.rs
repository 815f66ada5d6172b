//! The runs of a sweep, each as a fault file of its own.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use firmware_model::hook::Kind;
use serde_json::{Value, json};

use crate::trace;

/// The name of the rule that a sweep over commands adds.
const RULE: &str = "swept";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Action {
    /// The firmware refuses the command
    Fail,
    /// The firmware never takes it up
    Hold,
}

/// What a sweep varies.
#[derive(clap::Args)]
pub struct Variation {
    /// What to do to each command in turn
    #[arg(long, value_delimiter = ',', default_value = "fail")]
    action: Vec<Action>,
    /// Sweep the first N uses of each command
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    each: u64,
    /// Sweep only the commands after this vrnic-mark
    #[arg(long, value_name = "MARK")]
    pub after: Option<String>,
    /// Sweep only these commands
    #[arg(long, value_name = "NAME[,NAME...]", value_delimiter = ',')]
    only: Vec<String>,
    /// Leave the commands alone, and repeat the fault file with this many seeds
    #[arg(long, value_name = "N", requires = "faults", conflicts_with_all = ["action", "each", "after", "only"], value_parser = clap::value_parser!(u64).range(1..=10_000))]
    seeds: Option<u64>,
    /// The same with each of these for every `wait` and `delay` in the file
    #[arg(long, value_name = "SECONDS[,SECONDS...]", value_delimiter = ',', requires = "faults", conflicts_with_all = ["action", "each", "after", "only"])]
    delays: Vec<f64>,
}

pub struct Trial {
    /// Also the name of its folder.
    pub name: String,
    pub faults: String,
}

impl Trial {
    pub fn new(name: String, faults: &Value) -> Result<Self> {
        let faults = serde_saphyr::to_string(faults)?;
        Ok(Self { name, faults })
    }
}

impl Variation {
    pub fn repeats(&self) -> bool {
        self.seeds.is_some() || !self.delays.is_empty()
    }

    pub fn repetitions(&self, base: &Value) -> Result<Vec<Trial>> {
        let first = base["seed"].as_u64().unwrap_or(0);
        let delays = self.delays.iter().copied().map(Some);
        let mut trials = Vec::new();
        for delay in delays.chain(self.delays.is_empty().then_some(None)) {
            for seed in (0..self.seeds.unwrap_or(1)).map(|step| first.wrapping_add(step)) {
                let (mut faults, mut name) = (base.clone(), format!("seed-{seed}"));
                faults["seed"] = seed.into();
                if let Some(delay) = delay {
                    let changed = set_delays(&mut faults["rules"], delay);
                    ensure!(changed > 0, "no rule has a `wait` or a `delay` to vary");
                    name += &format!("-delay-{delay}");
                }
                trials.push(Trial::new(name, &faults)?);
            }
        }
        Ok(trials)
    }

    /// One for each command of guest 0 in the trace of a clean run, in their order.
    pub fn over_commands(&self, base: &Value, trace: &Path) -> Result<Vec<Trial>> {
        let (mut uses, mut trials) = (BTreeMap::<String, u64>::new(), Vec::new());
        let mut awaited = self.after.as_ref();
        for record in trace::read(trace)? {
            let record = record?;
            let is_it = |name: &String| name.eq_ignore_ascii_case(&record.name);
            awaited.take_if(|mark| record.kind == Kind::Mark && is_it(mark));
            let is_wanted = self.only.is_empty() || self.only.iter().any(is_it);
            if awaited.is_some() || (record.guest, record.kind) != (0, Kind::Command) || !is_wanted
            {
                continue;
            }
            let nth = uses.entry(record.name.clone()).or_default();
            *nth += 1;
            for action in self.action.iter().filter(|_| *nth <= self.each) {
                trials.push(self.trial(base, *action, &record.name, *nth)?);
            }
        }
        if let Some(mark) = awaited {
            anyhow::bail!("the clean run never set the mark `{mark}`");
        }
        for name in &self.only {
            let is_used = uses.keys().any(|used| used.eq_ignore_ascii_case(name));
            ensure!(is_used, "the clean run has no command {name} to sweep");
        }
        ensure!(!trials.is_empty(), "the clean run has no command to sweep");
        Ok(trials)
    }

    fn trial(&self, base: &Value, action: Action, command: &str, nth: u64) -> Result<Trial> {
        let action = match action {
            Action::Fail => "fail",
            Action::Hold => "hold",
        };
        let mut rule = json!({"name": RULE, "guest": 0, "when": {"command": command}, "nth": nth, "then": action});
        if let Some(mark) = &self.after {
            rule["after"] = mark.as_str().into();
        }
        let mut faults = base.clone();
        let others = base["rules"].as_array().into_iter().flatten().cloned();
        faults["rules"] = others.chain([rule]).collect();
        Trial::new(format!("{action}-{command}-{nth}"), &faults)
    }
}

/// Returns how many it has set.
fn set_delays(rules: &mut Value, seconds: f64) -> usize {
    let mut changed = 0;
    let mut set = |place: Option<&mut Value>| {
        changed += place.map(|place| *place = seconds.into()).iter().count();
    };
    for rule in rules.as_array_mut().into_iter().flatten() {
        set(rule.get_mut("wait"));
        match &mut rule["then"] {
            Value::Array(actions) => actions.iter_mut().for_each(|it| set(it.get_mut("delay"))),
            action => set(action.get_mut("delay")),
        }
    }
    changed
}
