//! What is measured: each row's program, its lab, and the unit of its figure.

use vrnic::models::Model;

use crate::common::matrix::lacks;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
/// From 2 B to 64 MiB, with odd ones.
pub const SIZES: [usize; 8] = [2, 64, 1001, 4 * KIB, 65_537, MIB, 5_000_011, 64 * MIB];
pub const CROWDS: [usize; 3] = [1, 1000, 10_000];
pub const ALONE: &str = "model alone, 64 B";
pub const MANY_GUESTS: usize = 10;

/// A figure is in seconds for each operation, whatever the table shows, except for the last two.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Time,
    Rate,
    /// Of messages of this size.
    Bandwidth(usize),
    /// The server's share of one core.
    Load,
    /// The server's own bytes for each card.
    Memory,
}

/// The lab that a row runs in.
#[derive(Clone, Copy, PartialEq)]
pub enum Setup {
    Plain,
    /// After the plain rows and in their guests, since its QPs stay.
    Crowded,
    /// A server that has done nothing else. Each row ends before the next begins, since a heap seldom shrinks.
    Fresh,
    Flag(&'static str),
    DirectWqes,
    Faults(&'static str),
    /// Guests count virtual time there, so the host's clock gives the figure.
    Lockstep,
    /// Two labs of one guest, whose TAP links meet at a bridge.
    Tap,
    Guests(usize),
}

#[derive(Clone, PartialEq)]
pub enum Program {
    /// The words of a sample of `verbs-check`.
    Checker(String),
    /// An action of tests/guest/mlx5-speed.py.
    Mlx5(&'static str),
    /// A line for guest.sh.
    Shell(String),
    /// The whole of `vrnic run -- echo` with this many guests, or with 0 a guest that has no card.
    Boot(usize),
    /// A tape of small writes in lists.
    Alone,
}

#[derive(Clone, PartialEq)]
pub struct Row {
    pub name: String,
    pub unit: Unit,
    pub program: Program,
    pub setup: Setup,
    fits: Fits,
}

#[derive(Clone, Copy, PartialEq)]
enum Fits {
    All,
    Cards,
    /// Cards that tests/guest/lacks.txt does not deny this.
    With(&'static str),
    Only(&'static [Model]),
    /// Each of these rows needs a boot of its own, so only the first card of a run gets them.
    FirstCard,
}

const CONNECTX: Fits = Fits::Only(&[Model::Connectx5, Model::Connectx5Ib]);

impl Row {
    fn new(name: impl Into<String>, unit: Unit, program: Program) -> Self {
        Self {
            name: name.into(),
            unit,
            program,
            setup: Setup::Plain,
            fits: Fits::All,
        }
    }

    fn on(self, fits: Fits) -> Self {
        Self { fits, ..self }
    }

    fn within(self, setup: Setup) -> Self {
        Self { setup, ..self }
    }

    pub fn runs_on(&self, model: Model, is_first_card: bool) -> bool {
        match self.fits {
            Fits::All => true,
            Fits::Cards => model.is_card(),
            Fits::With(feature) => model.is_card() && !lacks(model.name(), feature),
            Fits::Only(models) => models.contains(&model),
            Fits::FirstCard => match self.setup {
                Setup::DirectWqes => is_first_card && model.has_direct_wqe(),
                Setup::Tap => is_first_card && !lacks(model.name(), "ethernet"),
                _ => is_first_card,
            },
        }
    }

    /// Its QPs cannot be made twice.
    pub fn has_one_sample(&self) -> bool {
        self.setup == Setup::Crowded && self.unit == Unit::Time
    }
}

pub fn size_name(size: usize) -> String {
    match size {
        _ if size.is_multiple_of(MIB) => format!("{} MiB", size / MIB),
        _ if size.is_multiple_of(KIB) => format!("{} KiB", size / KIB),
        _ => format!("{size} B"),
    }
}

/// Small messages are counted, and large ones weighed.
fn unit_for(size: usize) -> Unit {
    match size {
        ..=64 => Unit::Rate,
        _ => Unit::Bandwidth(size),
    }
}

fn checked(name: impl Into<String>, unit: Unit, words: impl Into<String>) -> Row {
    Row::new(name, unit, Program::Checker(words.into()))
}

fn shell(name: impl Into<String>, unit: Unit, line: impl Into<String>) -> Row {
    Row::new(name, unit, Program::Shell(line.into()))
}

pub fn stream(name: &str, words: &str, size: usize) -> Row {
    let name = format!("{name}, {}", size_name(size));
    checked(name, unit_for(size), format!("{words}/size={size}"))
}

fn latency(name: &str, words: &str, size: usize) -> Row {
    let name = format!("{name} latency, {}", size_name(size));
    checked(name, Unit::Time, format!("{words}/latency/size={size}"))
}

fn perftest(name: &str, command: &str, size: usize) -> Row {
    let (name, count) = (
        format!("{name}, {}", size_name(size)),
        (4096 * MIB / size).min(30_000),
    );
    let line = format!("perftest_stream {size} {count} {command}");
    shell(name, unit_for(size), line)
}

fn verbs() -> Vec<Row> {
    // Soft-RoCE would need seconds for each of the largest.
    let fits = |size| if size > MIB { Fits::Cards } else { Fits::All };
    let mut rows = Vec::from(SIZES.map(|size| stream("RC write", "write", size).on(fits(size))));
    rows.push(stream(
        "RC write between scattered pages",
        "write/scattered",
        MIB,
    ));
    rows.push(stream("RC write in lists of 32", "write/list=32", 64));
    for verb in ["read", "send"] {
        rows.extend([64, MIB].map(|size| stream(&format!("RC {verb}"), verb, size)));
    }
    rows.extend(["write", "read", "send"].map(|verb| latency(&format!("RC {verb}"), verb, 64)));
    rows.extend([
        latency("event-driven RC read", "read/events", 64),
        stream("event-driven RC write", "write/events", MIB),
        stream("RC fetch-add", "fetch-add", 8).on(Fits::With("atomics")),
        stream("SRQ send", "srq", 64).on(Fits::With("srq")),
        stream("UC send", "uc", MIB).on(Fits::With("uc")),
        stream("UD send", "ud", 64).on(Fits::With("ud")),
        stream("UD send", "ud", 2 * KIB).on(Fits::With("ud")),
        perftest("XRC write", "ib_write_bw -c XRC", 64).on(Fits::With("xrc")),
        Row::new(ALONE, Unit::Rate, Program::Alone).on(Fits::Cards),
        perftest("ib_write_bw", "ib_write_bw", MIB).on(Fits::Cards),
    ]);
    rows
}

pub fn holding(count: usize) -> String {
    format!("memory for each card, with {count} QPs and regions")
}

fn set_up() -> Vec<Row> {
    let region = |size| {
        let name = format!("registration, {}", size_name(size));
        checked(name, Unit::Time, format!("regions/size={size}"))
    };
    let among = |count| {
        let name = format!("registration among {count} regions");
        checked(name, Unit::Time, format!("regions/alive={count}")).on(Fits::Cards)
    };
    let mut rows = Vec::from([4 * KIB, 6 * MIB, 60 * MIB].map(region));
    rows.extend([100, 1000].map(among));
    rows.push(checked("connection", Unit::Time, "connections"));
    // These have a process for each sample, whose QPs end with it.
    rows.extend([100, 1000].map(|count| {
        let line = format!("checker sample/crowd/alive={count}");
        shell(format!("a new QP among {count}"), Unit::Time, line).on(Fits::Cards)
    }));
    rows.extend([(100, 6 * MIB), (1000, 60 * MIB)].map(|(count, size)| {
        let line = format!("checker sample/hold/alive={count}/size={size}");
        let row = shell(holding(count), Unit::Memory, line);
        row.on(Fits::Cards).within(Setup::Fresh)
    }));
    for count in CROWDS {
        let words = format!("crowd/alive={count}");
        let growth = checked(format!("a new QP, up to {count}"), Unit::Time, words);
        let name = format!("RC write in lists of 32 among {count} QPs");
        let both = [growth, stream(&name, "write/list=32", 64)];
        let both = both.map(|row| row.on(Fits::Cards).within(Setup::Crowded));
        rows.extend(both.into_iter().skip((count == 1).into()));
    }
    rows
}

fn network() -> Vec<Row> {
    vec![
        shell("ping", Unit::Time, "round_trip"),
        shell("TCP", Unit::Bandwidth(KIB), "tcp_stream"),
    ]
}

fn connectx() -> Vec<Row> {
    let script = |name: &str, unit, action| Row::new(name, unit, Program::Mlx5(action));
    let large = Unit::Bandwidth(MIB);
    let mut rows = Vec::new();
    for size in [64, MIB] {
        rows.push(perftest("DC write", "ib_write_bw -c DC", size).on(CONNECTX));
        rows.push(stream("ODP write", "write/paged", size).on(CONNECTX));
    }
    rows.extend(
        [
            stream("device memory write", "write/device-memory", 64 * KIB),
            script("page fault", Unit::Time, "page-fault"),
            script("T10-DIF write, 1 MiB", large, "t10-dif"),
            script("CRC-32 write, 1 MiB", large, "crc"),
            script("interleaved write, 1 MiB", large, "interleaved"),
            script("masked fetch-add", Unit::Rate, "masked-add"),
            script("DEVX command", Unit::Time, "devx"),
        ]
        .map(|row| row.on(CONNECTX)),
    );
    rows.extend(
        [
            script("tagged rendezvous, 1 MiB", large, "rendezvous"),
            script("path migration", Unit::Time, "migration"),
        ]
        .map(|row| row.on(Fits::Only(&[Model::Connectx5Ib]))),
    );
    rows.extend(
        [
            script("steered raw frame, 1 KiB", Unit::Rate, "raw-frames"),
            script("raw frame paced at 1000/s", Unit::Rate, "paced-frames"),
        ]
        .map(|row| row.on(Fits::Only(&[Model::Connectx5]))),
    );
    rows
}

fn other_labs() -> Vec<Row> {
    const ON_REQUESTS: &str =
        "rules: [{name: one, when: {request: any}, nth: 1, then: {delay: 0}}]";
    const ON_PACKETS: &str = "rules: [{name: one, when: {packet: any}, nth: 1, then: {delay: 0}}]";
    let labs = [
        ("paced", Setup::Flag("--timing=paced")),
        ("in lock-step", Setup::Lockstep),
        ("with a capture", Setup::Flag("--pcap")),
        ("with a trace", Setup::Flag("--trace")),
        ("with a rule on requests", Setup::Faults(ON_REQUESTS)),
        ("with a rule on packets", Setup::Faults(ON_PACKETS)),
        ("by direct WQEs", Setup::DirectWqes),
        ("over TAP links", Setup::Tap),
    ];
    let mut rows = Vec::new();
    for (name, setup) in labs {
        let words = match setup {
            Setup::Lockstep => "write/seconds=0.002",
            _ => "write",
        };
        let both = [64, MIB].map(|size| stream(&format!("RC write {name}"), words, size));
        rows.extend(both.map(|row| row.on(Fits::FirstCard).within(setup)));
    }
    let busy = |name| stream(name, "write/events/seconds=1", 4 * MIB).on(Fits::FirstCard);
    let idle = |name: &str, unit| {
        let name = format!("idle lab of {MANY_GUESTS} guests, {name}");
        (shell(name, unit, "rest").on(Fits::Cards)).within(Setup::Guests(MANY_GUESTS))
    };
    let boot = |name: &str, guests| {
        let name = format!("boot to verdict, {name}");
        Row::new(name, Unit::Time, Program::Boot(guests)).on(Fits::Cards)
    };
    rows.extend([
        busy("event-driven RC write in one pair"),
        busy("event-driven RC write in each of two pairs").within(Setup::Guests(4)),
        idle("load", Unit::Load),
        idle("memory for each", Unit::Memory),
        boot("one guest with no card", 0).on(Fits::FirstCard),
        boot("1 guest", 1),
        boot("2 guests", 2).on(Fits::FirstCard),
        boot("10 guests", MANY_GUESTS),
    ]);
    rows
}

pub fn all() -> Vec<Row> {
    [verbs(), network(), connectx(), set_up(), other_labs()].concat()
}
