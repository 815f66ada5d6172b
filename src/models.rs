//! The models that a guest can be given.

use std::fmt;
use std::str::FromStr;

use firmware_model::Card;
use firmware_model::ethernet::MacAddress;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Model {
    Connectx5,
    SoftRoce,
}

impl Model {
    pub const ALL: &[Model] = &[Self::Connectx5, Self::SoftRoce];

    pub fn name(self) -> &'static str {
        match self {
            Self::Connectx5 => "connectx5",
            Self::SoftRoce => "soft-roce",
        }
    }

    pub fn summary(self) -> &'static str {
        match self {
            Self::Connectx5 => "Mellanox ConnectX-5, 100 GbE, RoCE v1 and v2",
            Self::SoftRoce => "Linux's software RoCE v2 over virtio-net: an independent peer",
        }
    }

    /// Whether vrnic emulates it. The others are virtio-net devices on the same wire.
    pub fn is_card(self) -> bool {
        self.card(MacAddress::default()).is_some()
    }

    pub fn guest_modules(self) -> &'static [&'static str] {
        match self {
            Self::Connectx5 => &["mlx5_core", "mlx5_ib"],
            Self::SoftRoce => &["virtio_net", "rdma_rxe"],
        }
    }

    pub(crate) fn card(self, mac: MacAddress) -> Option<Box<dyn Card>> {
        match self {
            Self::Connectx5 => Some(Box::new(connectx::ConnectX::new(mac))),
            Self::SoftRoce => None,
        }
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("unknown model `{0}`; the models are {names}", names = names())]
pub struct UnknownModel(String);

fn names() -> String {
    Model::ALL
        .iter()
        .map(|model| model.name())
        .collect::<Vec<_>>()
        .join(", ")
}

impl FromStr for Model {
    type Err = UnknownModel;

    fn from_str(name: &str) -> Result<Self, UnknownModel> {
        let known = Self::ALL
            .iter()
            .find(|model| model.name().eq_ignore_ascii_case(name.trim()));
        known.copied().ok_or_else(|| UnknownModel(name.into()))
    }
}
