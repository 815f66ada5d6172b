//! Writes docs/features.md from what the tests expect.

use std::fs;

use vrnic::models::Model;

use crate::common::repository;

const KERNELS: [&str; 2] = ["6.12", "latest"];
const INTRODUCTION: &str = "# Features

A test writes this page from what the other tests expect: [`lacks.txt`](../tests/guest/lacks.txt) and the results in
[`tests/rdma_core/`](../tests/rdma_core). ✓ means that `./dev test --full` tries the feature on that model in booted guests. The page of each card has what is its own.
";
/// Each with all that it needs, by the names in lacks.txt.
const FEATURES: &[(&str, &str)] = &[
    ("roce", "RoCE v1 and v2"),
    ("infiniband", "InfiniBand and IPoIB"),
    ("iwarp", "iWARP"),
    ("ethernet", "Ethernet, with tunnels"),
    ("user_qps", "Send, write and read from programs"),
    ("immediate user_qps", "Immediate data"),
    ("atomics user_qps", "Atomics"),
    ("uc user_qps", "UC"),
    ("ud user_qps", "UD"),
    ("multicast user_qps", "Multicast"),
    ("xrc user_qps", "XRC"),
    ("srq user_qps", "Shared receive queues"),
    ("windows user_qps", "Memory windows"),
    ("fast_registration", "NVMe over RDMA"),
    ("flr", "Function-level reset"),
    ("intx", "INTx"),
    ("iommu user_qps", "A guest IOMMU"),
];

fn cards() -> impl Iterator<Item = Model> {
    Model::ALL.iter().copied().filter(|model| model.is_card())
}

fn row(title: &str, cell: impl Fn(Model) -> String) -> String {
    let cells = cards().map(|model| format!(" {} |", cell(model)));
    format!("| {title} |{}\n", String::from_iter(cells))
}

fn head(title: &str) -> String {
    let rule = ":-:|".repeat(cards().count());
    format!(
        "\n{}|---|{rule}\n",
        row(title, |model| format!("`{model}`"))
    )
}

fn support(needs: &str, model: Model) -> String {
    let lines = include_str!("../guest/lacks.txt").lines();
    let lacking = lines.filter_map(|line| {
        let mut words = line.split_whitespace();
        let (feature, models) = (words.next()?, words.next()?);
        needs.split(' ').any(|it| it == feature).then_some(models)
    });
    let lacking: Vec<_> = lacking.flat_map(|models| models.split(',')).collect();
    let works_on = |kernel: &&str| !lacking.contains(&&*format!("{model}@{kernel}"));
    match Vec::from_iter(KERNELS.into_iter().filter(works_on))[..] {
        _ if lacking.contains(&model.name()) => String::new(),
        [] => String::new(),
        [kernel] => format!("On {kernel}"),
        _ => "✓".into(),
    }
}

fn suite(model: Model, kernel: &str, result: &str) -> String {
    let path = repository(&format!("tests/rdma_core/{model}-{kernel}.tsv"));
    let count = |results: String| results.matches(&format!("\t{result}")).count().to_string();
    fs::read_to_string(path).map_or("-".into(), count)
}

fn page() -> String {
    let mut page = INTRODUCTION.to_owned() + &head("Feature");
    for (needs, title) in FEATURES {
        page += &row(title, |model| support(needs, model));
    }
    page += "\n## rdma-core's test suite\n\nA test skips itself where the card, its driver or its provider lacks the feature. The page of each card explains its failures and crashes.\n";
    page += &head("Tests");
    for kernel in KERNELS {
        for result in ["pass", "skip", "fail", "crash"] {
            page += &row(&format!("{kernel}: {result}"), |model| {
                suite(model, kernel, result)
            });
        }
    }
    page
}

#[test]
fn the_page_is_current() {
    let path = repository("docs/features.md");
    let is_current = fs::read_to_string(&path).is_ok_and(|it| it == page());
    if !is_current {
        fs::write(path, page()).unwrap();
    }
    assert!(
        is_current,
        "docs/features.md was out of date, and has been written again"
    );
}
