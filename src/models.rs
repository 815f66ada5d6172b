//! The models that a guest can be given.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

use bnxt::{Chip, NetXtreme};
use connectx::{ConnectX, LinkLayer};
use firmware_model::Card;
use firmware_model::ethernet::MacAddress;
use firmware_model::faults::Vocabulary;
use hns::{Hns, Revision};
use tavor::{Generation, InfiniHost};
use x722::X722;

use crate::architecture::Architecture;

#[derive(Clone, Copy, PartialEq, Eq, Debug, serde::Deserialize)]
#[serde(try_from = "String")]
pub enum Model {
    Connectx5,
    Connectx5Ib,
    Tavor,
    Arbel,
    X722,
    Bcm57414,
    Bcm57508,
    Hip08,
    Hip09,
    SoftRoce,
    SoftIwarp,
}

impl Model {
    pub const ALL: &[Model] = &[
        Self::Connectx5,
        Self::Connectx5Ib,
        Self::Tavor,
        Self::Arbel,
        Self::X722,
        Self::Bcm57414,
        Self::Bcm57508,
        Self::Hip08,
        Self::Hip09,
        Self::SoftRoce,
        Self::SoftIwarp,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Connectx5 => "connectx5",
            Self::Connectx5Ib => "connectx5-ib",
            Self::Tavor => "tavor",
            Self::Arbel => "arbel",
            Self::X722 => "x722",
            Self::Bcm57414 => "bcm57414",
            Self::Bcm57508 => "bcm57508",
            Self::Hip08 => "hip08",
            Self::Hip09 => "hip09",
            Self::SoftRoce => "soft-roce",
            Self::SoftIwarp => "soft-iwarp",
        }
    }

    pub fn summary(self) -> &'static str {
        match self {
            Self::Connectx5 => "Mellanox ConnectX-5, 100 GbE, RoCE v1 and v2",
            Self::Connectx5Ib => "Mellanox ConnectX-5, EDR InfiniBand",
            Self::Tavor => "Mellanox InfiniHost MT23108, SDR InfiniBand",
            Self::Arbel => "Mellanox InfiniHost III MT25208, mem-free, DDR InfiniBand",
            Self::X722 => "Intel X722, 10 GbE, iWARP",
            Self::Bcm57414 => "Broadcom NetXtreme-E BCM57414, 25 GbE, RoCE v1 and v2",
            Self::Bcm57508 => "Broadcom NetXtreme-E BCM57508, 100 GbE, RoCE v1 and v2",
            Self::Hip08 => "HiSilicon HIP08, 25 GbE, RoCE v1 and v2, for arm64 guests",
            Self::Hip09 => "HiSilicon HIP09, 25 GbE, RoCE v1 and v2, for arm64 guests",
            Self::SoftRoce => "Linux's software RoCE v2 over virtio-net: an independent peer",
            Self::SoftIwarp => "Linux's software iWARP over virtio-net: an independent peer",
        }
    }

    /// Whether vrnic emulates it. The others are virtio-net devices on the same wire.
    pub fn is_card(self) -> bool {
        self.card(MacAddress::default()).is_some()
    }

    pub fn is_infiniband(self) -> bool {
        self.card(MacAddress::default())
            .is_some_and(|card| card.hca().is_some())
    }

    /// `false` for a conventional PCI card.
    pub fn is_express(self) -> bool {
        self.card(MacAddress::default())
            .is_none_or(|card| card.identity().express.is_some())
    }

    /// That of its guests. Debian builds HiSilicon's drivers only for arm64.
    pub fn architecture(self) -> Architecture {
        match self {
            Self::Hip08 | Self::Hip09 => Architecture::Arm64,
            _ => Architecture::X86_64,
        }
    }

    pub fn has_direct_wqe(self) -> bool {
        matches!(self, Self::Hip09 | Self::Connectx5 | Self::Connectx5Ib)
    }

    pub fn is_iwarp(self) -> bool {
        matches!(self, Self::X722 | Self::SoftIwarp)
    }

    /// With one CPU, `i40e` silently leaves RDMA off.
    pub fn fewest_vcpus(self) -> u32 {
        if self == Self::X722 { 2 } else { 1 }
    }

    /// The type that `rdma link add` takes for it.
    pub fn software_driver(self) -> Option<&'static str> {
        match self {
            Self::SoftRoce => Some("rxe"),
            Self::SoftIwarp => Some("siw"),
            _ => None,
        }
    }

    pub fn guest_modules(self) -> &'static [&'static str] {
        match self {
            // Since Linux 5.14 this name is an alias of `irdma`.
            Self::X722 => &["i40e", "i40iw"],
            Self::Connectx5 => &["mlx5_core", "mlx5_ib"],
            Self::Connectx5Ib => &["mlx5_core", "mlx5_ib", "ib_ipoib", "ib_umad", "rdma_ucm"],
            Self::Tavor | Self::Arbel => {
                &["ib_mthca", "ib_uverbs", "ib_ipoib", "ib_umad", "rdma_ucm"]
            }
            Self::Bcm57414 | Self::Bcm57508 => &["bnxt_en", "bnxt_re"],
            Self::Hip08 | Self::Hip09 => &["hclge", "hns3", "hns_roce_hw_v2"],
            Self::SoftRoce => &["virtio_net", "rdma_rxe"],
            Self::SoftIwarp => &["virtio_net", "siw"],
        }
    }

    /// A line for `modprobe.d`.
    pub fn guest_module_options(self) -> &'static str {
        match self {
            // `bnxt_re` corrupts memory once QP1's send queue wraps, so put that off.
            Self::Bcm57414 => "options ib_core send_queue_size=8192",
            _ => "",
        }
    }

    pub fn vocabulary(self) -> &'static Vocabulary {
        static ALL: [OnceLock<Vocabulary>; Model::ALL.len()] = [const { OnceLock::new() }; _];
        ALL[self as usize]
            .get_or_init(|| Vocabulary::of(self.card(MacAddress::default()).as_deref()))
    }

    pub fn card(self, mac: MacAddress) -> Option<Box<dyn Card>> {
        Some(match self {
            Self::Connectx5 => Box::new(ConnectX::new(mac, LinkLayer::Ethernet)),
            Self::Connectx5Ib => Box::new(ConnectX::new(mac, LinkLayer::InfiniBand)),
            Self::Tavor => Box::new(InfiniHost::new(mac, Generation::Tavor)),
            Self::Arbel => Box::new(InfiniHost::new(mac, Generation::Arbel)),
            Self::X722 => Box::new(X722::new(mac)),
            Self::Bcm57414 => Box::new(NetXtreme::new(mac, Chip::Bcm57414)),
            Self::Bcm57508 => Box::new(NetXtreme::new(mac, Chip::Bcm57508)),
            Self::Hip08 => Box::new(Hns::new(mac, Revision::Hip08)),
            Self::Hip09 => Box::new(Hns::new(mac, Revision::Hip09)),
            Self::SoftRoce | Self::SoftIwarp => return None,
        })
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

impl TryFrom<String> for Model {
    type Error = UnknownModel;

    fn try_from(name: String) -> Result<Self, UnknownModel> {
        name.parse()
    }
}
