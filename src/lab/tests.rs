//! Lab files, good and bad.

use super::*;
use crate::kernel::Kernel;

fn parse(text: &str) -> Result<Lab> {
    Lab::parse(text, Path::new("lab.yaml"))
}

#[test]
fn reads_a_file_from_a_windows_editor() {
    let text = "\u{feff}guests:\r\n  - {model: Soft-RoCE, kernel: 6.12, vcpus: '2'}\r\n  \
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
        ("settle: 1\nmtu: 1.5k\n", 2, "whole number"),
        ("guests:\n  - model:\u{a0}tavor\n", 2, "model:\\u{a0}tavor"),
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
fn ethernet_has_room_for_the_most_cards() {
    let mut lab = parse("guests: [{more_cards: [x722, x722, x722]}]").unwrap();
    lab.choose_guests(&[], Some(MAX_GUESTS)).unwrap();
    assert_eq!(lab.nodes().len(), MAX_GUESTS * MOST_CARDS);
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
