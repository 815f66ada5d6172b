//! A lab's timing: its mode, its switch, and each card's profile with the lab file's changes.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use firmware_model::timing::{self, Parameter, Profile, Settings};
use serde::{Deserialize, Serialize};

use crate::lab::Guest;
use crate::models::Model;
use crate::yaml::{self, within};

pub const MOST_SLOWDOWN: u32 = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Nothing: each step runs at once
    #[default]
    Fast,
    /// At least its modelled time, on the host's clock
    Paced,
    /// Its modelled time, on the guests' clocks
    Lockstep,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timing {
    pub mode: Option<Mode>,
    #[serde(deserialize_with = "within::<_, 1, MOST_SLOWDOWN>")]
    pub slowdown: u32,
    switch: Switch,
    /// For every card.
    profile: Overrides,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            mode: None,
            slowdown: 1,
            switch: Switch::default(),
            profile: Overrides::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Switch {
    /// The longest frame must fit.
    #[serde(deserialize_with = "within::<_, 16, 65_536>")]
    buffer_kib: u32,
    pfc: bool,
    dcqcn: bool,
}

impl Default for Switch {
    fn default() -> Self {
        Self {
            buffer_kib: 512,
            pfc: true,
            dcqcn: false,
        }
    }
}

impl Timing {
    pub fn mode(&self) -> Mode {
        self.mode.unwrap_or_default()
    }

    pub fn check(&self, guests: &[Guest]) -> Result<()> {
        let has_profile = |guest: &&Guest| !guest.profile.0.is_empty();
        ensure!(
            self.mode.is_some()
                || (*self == Self::default() && !guests.iter().any(|it| has_profile(&it))),
            "timing settings have no effect in fast timing; add --timing paced or --timing lockstep"
        );
        for Guest { model, .. } in guests.iter().filter(has_profile) {
            ensure!(model.is_card(), "{model} is no card, so it has no profile");
        }
        let Switch { pfc, dcqcn, .. } = self.switch;
        ensure!(
            (pfc && !dcqcn) || !guests.iter().any(|guest| guest.model.is_infiniband()),
            "pfc and dcqcn are for Ethernet; InfiniBand always uses credits"
        );
        Ok(())
    }

    /// `None` in fast timing.
    pub fn settings(&self, guests: &[Guest]) -> Option<Settings> {
        let profile = |guest: &Guest| {
            let figures = figures(guest.model)?;
            Some(Profile::new(|parameter| {
                let changed = [&guest.profile, &self.profile].into_iter();
                let mut changed = changed.filter_map(|changes| changes.0.get(&parameter));
                *changed.next().unwrap_or(&figures[&parameter].0)
            }))
        };
        (self.mode() != Mode::Fast).then(|| Settings {
            profiles: guests.iter().map(profile).collect(),
            switch: timing::Switch {
                buffer: self.switch.buffer_kib as usize * 1024,
                is_lossless: self.switch.pfc,
                has_dcqcn: self.switch.dcqcn,
            },
            slowdown: self.slowdown.into(),
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "BTreeMap<Parameter, f64>")]
pub struct Overrides(BTreeMap<Parameter, f64>);

impl TryFrom<BTreeMap<Parameter, f64>> for Overrides {
    type Error = String;

    fn try_from(values: BTreeMap<Parameter, f64>) -> Result<Self, String> {
        for (parameter, value) in &values {
            if !parameter.range().contains(value) {
                let (least, most) = parameter.range().into_inner();
                return Err(format!(
                    "{parameter} is {value}, not between {least} and {most}"
                ));
            }
        }
        Ok(Self(values))
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    Published,
    Fitted,
    Assumed,
}

/// A parameter's value, and where it comes from.
#[derive(Deserialize)]
pub struct Figure(pub f64, pub Basis, pub String);

/// A card's own profile.
pub fn figures(model: Model) -> Option<&'static BTreeMap<Parameter, Figure>> {
    static PROFILES: LazyLock<BTreeMap<String, BTreeMap<Parameter, Figure>>> =
        LazyLock::new(|| {
            yaml::parse(include_str!("profiles.yaml"), Path::new("profiles.yaml"))
                .expect("a test reads the profiles")
        });
    PROFILES.get(model.name())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_card_has_each_parameter_within_its_range() {
        for &model in Model::ALL {
            assert_eq!(figures(model).is_some(), model.is_card(), "{model}");
            for parameter in Parameter::ALL.iter().filter(|_| model.is_card()) {
                let Figure(value, ..) = figures(model).unwrap()[parameter];
                assert!(parameter.range().contains(&value), "{model} {parameter}");
            }
        }
    }
}
