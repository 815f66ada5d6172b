//! Each card's figures against their targets. A miss does not change the exit status.

use vrnic::models::Model;

use crate::rows::{ALONE, MIB, holding};
use crate::table::{Column, Table, markdown, rounded};

/// Twice the peak that rocm-ernic publishes, in bytes a second.
const TWICE_THE_PEER: f64 = 2.0 * 6.08e9;
const SINGLES: &str = "RC write, 64 B";
const LISTS: &str = "RC write in lists of 32, 64 B";

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
    /// It is only reported.
    None,
}

use Bound::{AtLeast, AtMost};

fn measures(table: &Table, card: &Column) -> Vec<(String, Bound, Option<f64>)> {
    let own = |row: &str| table.find(&card.figures, row);
    let value = |row: &str| Some(own(row)?.value);
    let ratio = |row: &str, base: &str| Some(value(row)? / value(base)?);
    let gain = |row: &str| {
        let is_baseline =
            |it: &&Column| it.model == Model::SoftRoce && it.revision == card.revision;
        let baseline = table.columns.iter().find(is_baseline)?;
        Some(table.find(&baseline.figures, row)?.value / value(row)?)
    };
    let among = |count| format!("RC write in lists of 32 among {count} QPs, 64 B");
    let qps = |count| format!("a new QP, up to {count}");
    let regions = |count| format!("registration among {count} regions");
    let boot = |guests| format!("boot to verdict, {guests}");
    let tenfold = |ratio: Option<f64>| ratio.map(|each| each * 10.0);

    let mut measures = Vec::new();
    let mut add = |name: &str, bound, figure| measures.push((name.into(), bound, figure));
    for verb in ["write", "read", "send"] {
        let row = format!("RC {verb}, 1 MiB");
        let both = table.find(&table.memcpy, &row).zip(value(&row));
        let share = both.map(|(memcpy, own)| 100.0 * memcpy.value / own);
        add(&format!("1 MiB {verb}s, % of memcpy"), AtLeast(60.0), share);
    }
    let to_peer = value("RC write, 1 MiB").map(|each| 100.0 * MIB as f64 / each / TWICE_THE_PEER);
    add(
        "1 MiB writes, % of twice the peer's peak",
        Bound::None,
        to_peer,
    );
    let read = gain("RC read latency, 64 B");
    add(
        "Small read, times sooner than Soft-RoCE",
        AtLeast(20.0),
        read,
    );
    add(
        "Small writes, times Soft-RoCE",
        AtLeast(30.0),
        gain(SINGLES),
    );
    add("Lists of 32, times Soft-RoCE", AtLeast(100.0), gain(LISTS));
    for (name, row) in [("small writes", SINGLES), ("lists", LISTS)] {
        let cores = own(row).map(|it| it.server_load);
        add(
            &format!("Cores that the server uses for {name}"),
            Bound::None,
            cores,
        );
    }
    let millions = value(ALONE).map(|each| 1e-6 / each);
    add(
        "The model alone, millions a second",
        AtLeast(10.0),
        millions,
    );
    let allocations = own(ALONE).map(|it| it.allocations);
    add("Its allocations for each", AtMost(0.01), allocations);
    let pairs = |which| format!("event-driven RC write in {which}, 4 MiB");
    let (one, two) = (pairs("one pair"), pairs("each of two pairs"));
    let both = ratio(&one, &two).map(|each| 2.0 * each);
    add("Two pairs' bandwidth, times one's", Bound::None, both);
    let cores = own(&two).map(|it| it.server_load);
    add("Cores that the server uses for them", Bound::None, cores);
    add("TCP, times virtio-net", AtLeast(1.0), gain("TCP"));
    let crowded = ratio(&among(10_000), &among(1));
    add(
        "A request among 10,000 QPs, times one",
        AtMost(1.5),
        crowded,
    );
    let idle = |what| value(&format!("idle lab of 10 guests, {what}"));
    add(
        "Idle server, % of a core",
        AtMost(1.0),
        idle("load").map(|it| it * 100.0),
    );
    let memory = idle("memory for each").map(|it| it / MIB as f64);
    add("Idle server, MiB for each card", AtMost(10.0), memory);

    let bytes = |many: &str, few: &str| Some(own(many)?.server_bytes / own(few)?.server_bytes);
    let few_qps = ratio("a new QP among 1000", "a new QP among 100");
    for (name, growth) in [
        ("QPs from 100, time", tenfold(few_qps)),
        (
            "QPs from 1,000, time",
            tenfold(ratio(&qps(10_000), &qps(1000))),
        ),
        ("QPs from 1,000, memory", bytes(&qps(10_000), &qps(1000))),
        (
            "regions, time",
            tenfold(ratio(&regions(1000), &regions(100))),
        ),
        (
            "region size, time",
            ratio("registration, 60 MiB", "registration, 6 MiB"),
        ),
        (
            "QPs, regions and region size, memory",
            ratio(&holding(1000), &holding(100)),
        ),
        ("guests, time", ratio(&boot("10 guests"), &boot("1 guest"))),
        (
            "guests, memory",
            bytes(&boot("10 guests"), &boot("1 guest")),
        ),
    ] {
        add(&format!("Ten times the {name}"), AtMost(12.0), growth);
    }
    let boots = ratio(&boot("2 guests"), &boot("one guest with no card"));
    add("Two guests' run, times a bare boot", AtMost(4.0), boots);
    measures
}

pub fn judge(table: &Table) -> String {
    let cards = table.columns.iter().filter(|it| it.model.is_card());
    let mut heads = vec!["Measure".into(), "Target".into()];
    heads.extend(cards.clone().map(Column::name));
    let cards: Vec<_> = cards.map(|card| measures(table, card)).collect();
    let line = |index: usize| {
        let (name, bound, _) = &cards[0][index];
        let (target, range) = match *bound {
            AtLeast(least) => (format!("≥ {least}"), least..=f64::INFINITY),
            AtMost(most) => (format!("≤ {most}"), 0.0..=most),
            Bound::None => (String::new(), 0.0..=f64::INFINITY),
        };
        let cell = |card: &Vec<(_, _, Option<f64>)>| match card[index].2 {
            Some(figure) if range.contains(&figure) => rounded(figure),
            Some(figure) => format!("{}, missed", rounded(figure)),
            None => "-".into(),
        };
        let names = [name.clone(), target].into_iter();
        names.chain(cards.iter().map(cell)).collect()
    };
    markdown(heads, (0..cards.first().map_or(0, Vec::len)).map(line))
}
