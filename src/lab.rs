//! What a lab is made of, as a lab file and the command line describe it.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use firmware_model::contract::Check;
pub use firmware_model::faults::Seconds;
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use crate::fabric::Fabric;
use crate::faults::FaultFile;
use crate::kernel::{Kernel, Source, own};
use crate::models::Model;
use crate::server::HostLink;
use crate::timing::{Mode, Overrides, Timing};
use crate::yaml;

pub const MAX_GUESTS: usize = 32;
pub const MOST_CARDS: usize = 4;
/// The last host of a /24.
const LAST_ADDRESS: u32 = 254;
pub const LEAST_MEMORY_MIB: u32 = 256;
pub const MOST_MEMORY_MIB: u32 = 262_144;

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

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Guest {
    pub model: Model,
    pub more_cards: Vec<Model>,
    #[serde(deserialize_with = "parsed")]
    pub kernel: Source,
    /// In place of the cache's.
    pub qemu: Option<PathBuf>,
    /// Rebuilt modules, which take the place of the kernel's own.
    pub modules: Vec<PathBuf>,
    /// A source tree, to build and use in place of Debian's.
    pub rdma_core: Option<PathBuf>,
    pub kernel_arguments: String,
    pub iommu: bool,
    /// Debian packages beside those that every guest has.
    pub packages: Vec<String>,
    #[serde(deserialize_with = "vcpus")]
    pub vcpus: Option<u32>,
    #[serde(deserialize_with = "within::<_, LEAST_MEMORY_MIB, MOST_MEMORY_MIB>")]
    pub memory_mib: u32,
    /// The name of the InfiniBand switch that its card is cabled to.
    pub switch: Option<String>,
    /// Changes to its card's timing.
    pub profile: Overrides,
}

impl Default for Guest {
    fn default() -> Self {
        Self {
            model: Model::Connectx5,
            more_cards: Vec::new(),
            kernel: Source::Stock(Kernel::Stable),
            qemu: None,
            modules: Vec::new(),
            rdma_core: None,
            kernel_arguments: String::new(),
            iommu: false,
            packages: Vec::new(),
            vcpus: None,
            memory_mib: 1024,
            switch: None,
            profile: Overrides::default(),
        }
    }
}

impl Guest {
    /// Takes its cards from `MODEL[+MODEL...]`.
    pub fn with_cards(text: &str) -> Result<Self> {
        let mut more_cards: Vec<Model> =
            text.split('+').map(str::parse).collect::<Result<_, _>>()?;
        Ok(Self {
            model: more_cards.remove(0),
            more_cards,
            ..Self::default()
        })
    }

    pub fn models(&self) -> impl Iterator<Item = Model> {
        [self.model]
            .into_iter()
            .chain(self.more_cards.iter().copied())
    }

    pub fn vcpus(&self) -> u32 {
        let fewest = self.models().map(Model::fewest_vcpus).max();
        self.vcpus.or(fewest).unwrap_or(1)
    }

    pub fn has_old_kernel(&self) -> bool {
        self.kernel == Source::Stock(Kernel::Old)
    }

    /// The checks that wait for `--device` and `--kernel`.
    pub fn check(&self) -> Result<()> {
        for model in self.models() {
            let fewest = model.fewest_vcpus();
            ensure!(
                self.vcpus() >= fewest,
                "a guest with {model} needs {fewest} vCPUs, or its driver leaves RDMA off"
            );
            ensure!(
                !self.has_old_kernel() || model.is_iwarp() || model == Model::SoftRoce,
                "kernel 5.10 is only for x722, soft-iwarp and soft-roce, not for {model}"
            );
            ensure!(
                model.architecture() == self.model.architecture()
                    || matches!(self.kernel, Source::Own(_)),
                "no stock kernel drives both {} and {model}",
                self.model
            );
        }
        if let Source::Own(path) = &self.kernel {
            own::check(path)?;
        }
        for module in &self.modules {
            own::check_module(module, None)?;
        }
        if let Some(tree) = &self.rdma_core {
            ensure!(
                tree.join("libibverbs/CMakeLists.txt").exists(),
                "{} is not a source tree of rdma-core",
                tree.display()
            );
        }
        for package in &self.packages {
            let is_allowed = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '+' | '-' | '.');
            ensure!(
                package.starts_with(char::is_alphanumeric) && package.chars().all(is_allowed),
                "`{package}` is not the name of a Debian package"
            );
        }
        Ok(())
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
    /// The file's paths start at its own folder.
    pub fn read(path: &Path) -> Result<Self> {
        let mut lab: Self = yaml::parse(&yaml::read("lab", path)?, path)?;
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

    /// By node.
    pub fn models(&self) -> Vec<Model> {
        self.nodes().iter().map(|node| node.model).collect()
    }
}

fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(input: D) -> Result<T, D::Error> {
    String::deserialize(input)?
        .parse()
        .map_err(D::Error::custom)
}

pub fn within<'de, D: Deserializer<'de>, const MIN: u32, const MAX: u32>(
    input: D,
) -> Result<u32, D::Error> {
    match u32::deserialize(input)? {
        value if (MIN..=MAX).contains(&value) => Ok(value),
        value => Err(D::Error::custom(format!(
            "{value} is not between {MIN} and {MAX}"
        ))),
    }
}

fn vcpus<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u32>, D::Error> {
    within::<_, 1, 64>(input).map(Some)
}

fn names<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let names = Vec::<String>::deserialize(input)?;
    if names.iter().any(|name| name.trim().is_empty()) {
        return Err(D::Error::custom("a waiver must name what it waives"));
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Lab> {
        yaml::parse(text, Path::new("lab.yaml"))
    }

    #[test]
    fn reads_a_file_from_a_windows_editor() {
        let text = "\u{feff}guests:\r\n  - {model: Soft-RoCE, kernel: 6.12, vcpus: 2}\r\n  \
                    - kernel: latest\r\nsettle: 0.5\r\n";
        let lab = parse(text).unwrap();
        assert_eq!(lab.models(), [Model::SoftRoce, Model::Connectx5]);
        assert_eq!(lab.guests[0].kernel, Source::Stock(Kernel::Stable));
        assert_eq!(lab.guests[0].vcpus(), 2);
        assert_eq!(lab.guests[1].kernel, Source::Stock(Kernel::Latest));
        assert_eq!(lab.settle.0, Duration::from_millis(500));
    }

    #[test]
    fn errors_name_the_line_and_the_cause() {
        for (text, line, cause) in [
            ("mtu: 1500\nsetle: 1\n", 2, "setle"),
            ("settle: 1\nmtu: 100\n", 2, "between 1280 and 9000"),
            ("mtu: 1500\n\nsettle: -1\n", 3, "between 0 and"),
            ("guests:\n  - vcpus: 1\n    model: cx9\n", 3, "cx9"),
            ("guests:\n  - vcpus: 1\n    kernel: 4.4\n", 3, "4.4"),
            ("mtu: 1500\nwaive:\n  warnings: ['']\n", 3, "must name"),
            ("mtu: 1500\nmtu: 1400\n", 2, "mtu"),
            ("timing:\n  mode: slow\n", 2, "lockstep"),
            ("timing:\n  slowdown: 0\n", 2, "between 1 and"),
            ("timing:\n  profile: {link: 25}\n", 2, "link_gbps"),
            ("timing:\n  profile: {link_gbps: 0}\n", 2, "link_gbps is 0"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.starts_with(&format!("lab.yaml:{line}: ")), "{error}");
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn one_model_is_repeated_but_a_list_is_not() {
        let choose = |models: &[Model], count| {
            let mut lab = Lab::default();
            let guest = |model: &Model| Guest::with_cards(model.name()).unwrap();
            lab.choose_guests(&Vec::from_iter(models.iter().map(guest)), count)
                .map(|()| lab.models())
        };
        let both = [Model::SoftRoce, Model::Connectx5];
        assert_eq!(choose(&both[..1], Some(3)).unwrap(), [Model::SoftRoce; 3]);
        assert_eq!(choose(&both, None).unwrap(), both);
        assert!(choose(&both, Some(3)).is_err());
        assert!(choose(&[], Some(0)).is_err());
        assert!(choose(&[], Some(MAX_GUESTS + 1)).is_err());
    }

    fn parse_and_choose(text: &str) -> Result<Lab> {
        let mut lab = parse(text)?;
        lab.choose_guests(&[], None)?;
        lab.choose_timing(None, None)?;
        Ok(lab)
    }

    #[test]
    fn timing_that_could_have_no_effect_is_refused() {
        for (text, cause) in [
            ("timing: {slowdown: 2}", "--timing paced"),
            ("guests: [{profile: {units: 1}}]", "--timing paced"),
            (
                "{timing: {mode: paced}, guests: [{model: soft-roce, profile: {units: 1}}]}",
                "no card",
            ),
            (
                "{timing: {mode: paced, switch: {dcqcn: true}}, guests: [{model: tavor}]}",
                "credits",
            ),
        ] {
            let error = parse_and_choose(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn further_cards_are_numbered_after_the_guests() {
        let text = "guests: [{more_cards: [x722]}, {}, {more_cards: [bcm57508, connectx5]}]";
        let lab = parse_and_choose(text).unwrap();
        assert_eq!(lab.models()[3..5], [Model::X722, Model::Bcm57508]);
        assert_eq!(Vec::from_iter(lab.nodes_of(2)), [2, 4, 5]);
        assert_eq!((lab.guest_of(3), lab.guest_of(6)), (Some(0), None));
        assert_eq!(lab.guests[0].vcpus(), 2);
    }

    #[test]
    fn cards_and_links_that_cannot_work_are_refused() {
        for (text, cause) in [
            ("guests: [{more_cards: [soft-roce]}]", "a guest to itself"),
            ("guests: [{more_cards: [tavor]}]", "separate labs"),
            (
                "guests: [{more_cards: [x722, x722, x722, x722]}]",
                "at most 4",
            ),
            ("{guests: [{}, {}], first_address: 254}", "no 2 addresses"),
            (
                "{guests: [{model: tavor}], host_links: [tap: a]}",
                "carries Ethernet",
            ),
            (
                "{timing: {mode: lockstep}, host_links: [tap: a]}",
                "no host link",
            ),
            (
                "{guests: [{model: soft-roce}], least_rdma_bytes: 1}",
                "has none",
            ),
        ] {
            let error = parse_and_choose(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn switches_are_found_by_name() {
        let text = "guests: [{model: tavor, switch: c}, {model: arbel}]\n\
                    infiniband: {switches: [a, b, c], cables: [[c, b], [a, b]]}";
        let lab = parse_and_choose(text).unwrap();
        assert_eq!(lab.fabric().0.cables, [(2, 1), (0, 1)]);
        assert_eq!(lab.fabric().place(&lab.guests).unwrap(), [2, 0]);
        assert!(lab.fabric().0.has_manager);
    }

    #[test]
    fn a_fabric_that_cannot_work_is_refused() {
        let full = format!("switches: [a, b], cables: [{}]", ["[a, b]"; 36].join(","));
        let long = format!("switches: [{}]", "a".repeat(64));
        for (guests, fabric, cause) in [
            ("{model: tavor}", "switches: []", "1 to 32 switches"),
            ("{model: tavor}", "switches: [a, a]", "two switches"),
            ("{model: tavor}", &long, "1 to 63 bytes"),
            ("{model: tavor}", "switches: [a, b]", "no cables lead"),
            ("{model: tavor}", "cables: [[switch, b]]", "switch `b`"),
            ("{model: tavor}", "cables: [[switch, switch]]", "both ends"),
            ("{model: tavor}", &full, "need 37"),
            ("{model: tavor}", "manager: false", "built_in_manager"),
            ("{model: tavor, switch: b}", "", "guest 0: unknown switch"),
            ("{model: tavor}, {model: soft-roce}", "", "separate labs"),
            ("{model: connectx5}", "", "connectx5 has an Ethernet port"),
        ] {
            let text = format!("guests: [{guests}]\ninfiniband: {{{fabric}}}");
            let error = format!("{:#}", parse_and_choose(&text).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn the_shipped_lab_files_are_valid() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("qemu-configs");
        let labs: Vec<Lab> = std::fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.extension().is_some_and(|kind| kind == "yaml"))
            .map(|path| Lab::read(&path).unwrap())
            .collect();
        assert!(!labs.is_empty());
        for mut lab in labs {
            lab.choose_guests(&[], None).unwrap();
        }
    }
}
