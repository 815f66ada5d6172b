//! What a run found, as `report.json`, as `junit.xml` and as a summary for the terminal.

mod html;
pub mod stack;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use firmware_model::contract::{self, Leak};
use firmware_model::faults::{Moment, RuleStatus};
use firmware_model::wire::RDMA_BYTES;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use serde::Serialize;

pub use self::html::Logs;
use self::stack::Stack;
use crate::host::say;
use crate::lab::{Lab, Waivers};
use crate::models::Model;
use crate::qemu::Accelerator;
use crate::server::Findings;
use crate::timing::Mode;
use crate::verdict::{Problem, Verdict};

/// Raised when a field changes its meaning or goes away.
const FORMAT_VERSION: u32 = 1;
/// On the terminal, of the first stack trace.
const FRAMES_SHOWN: usize = 12;

#[derive(Serialize)]
pub struct Report {
    format_version: u32,
    pub verdict: Verdict,
    pub problems: Vec<Problem>,
    pub stacks: Vec<Stack>,
    pub gaps: Vec<Gap>,
    violations: Vec<Violation>,
    leaks: Vec<Leak>,
    seed: u64,
    rules: Vec<RuleStatus>,
    pub waivers: Waivers,
    pub waived_warnings: Vec<Warning>,
    pub command: Vec<String>,
    pub seconds: f64,
    pub accelerator: Option<Accelerator>,
    timing: Mode,
    slowdown: u32,
    pub versions: Versions,
    pub guests: Vec<Guest>,
    pub marks: Vec<Mark>,
    /// The evidence files that reached their cap.
    pub cut: Vec<String>,
    #[serde(skip)]
    least_rdma_bytes: u64,
    #[serde(skip)]
    timeline: Vec<Moment>,
}

#[derive(Default, Serialize)]
pub struct Versions {
    vrnic: &'static str,
    pub qemu: Option<String>,
    pub image: Option<String>,
}

#[derive(Default, Serialize)]
pub struct Guest {
    model: &'static str,
    pub kernel: Option<String>,
    /// If it is the user's own.
    pub rdma_core: Option<String>,
    vcpus: u32,
    memory_mib: u32,
    pub boots: u32,
    /// COMMAND's, if it ended.
    pub exit_status: Option<u8>,
    pub taint: Option<u64>,
    counters: BTreeMap<&'static str, u64>,
    more_cards: Vec<Card>,
}

#[derive(Serialize)]
struct Card {
    node: usize,
    model: &'static str,
    counters: BTreeMap<&'static str, u64>,
}

#[derive(Serialize)]
pub struct Gap {
    node: usize,
    name: String,
    count: u64,
    waived: bool,
}

#[derive(Serialize)]
struct Violation {
    #[serde(flatten)]
    found: contract::Violation,
    waived: bool,
}

impl Violation {
    fn fails(&self) -> bool {
        self.found.proved && !self.waived
    }

    fn message(&self) -> String {
        let contract::Violation {
            check,
            object,
            detail,
            position,
            count,
            ..
        } = &self.found;
        format!("{check}: {object}: {detail} (trace position {position}, count {count})")
    }
}

#[derive(Serialize)]
pub struct Warning {
    pub node: usize,
    pub line: String,
}

#[derive(Serialize)]
pub struct Mark {
    pub node: usize,
    pub name: String,
}

impl Report {
    pub fn incomplete(lab: &Lab, command: &[OsString]) -> Self {
        let card = |(node, model): (usize, Model)| Card {
            node,
            model: model.name(),
            counters: BTreeMap::new(),
        };
        let guests = lab.guests.iter().enumerate().map(|(index, guest)| Guest {
            model: guest.model.name(),
            more_cards: lab
                .nodes_of(index)
                .zip(guest.models())
                .skip(1)
                .map(card)
                .collect(),
            vcpus: guest.vcpus(),
            memory_mib: guest.memory_mib,
            ..Guest::default()
        });
        let command = command.iter().map(|word| word.display().to_string());
        Self {
            format_version: FORMAT_VERSION,
            verdict: Verdict::Incomplete,
            problems: Vec::new(),
            stacks: Vec::new(),
            gaps: Vec::new(),
            violations: Vec::new(),
            leaks: Vec::new(),
            seed: lab.faults.seed,
            rules: Vec::new(),
            waivers: lab.waive.clone(),
            waived_warnings: Vec::new(),
            command: command.collect(),
            seconds: 0.0,
            accelerator: None,
            timing: lab.timing.mode(),
            slowdown: lab.timing.slowdown,
            versions: Versions {
                vrnic: env!("CARGO_PKG_VERSION"),
                ..Versions::default()
            },
            guests: guests.collect(),
            marks: Vec::new(),
            cut: Vec::new(),
            least_rdma_bytes: lab.least_rdma_bytes,
            timeline: Vec::new(),
        }
    }

    pub fn add_findings(&mut self, findings: Findings) {
        self.gaps.extend(findings.gaps.into_iter().map(|gap| Gap {
            waived: self.waivers.gaps.contains(&gap.name),
            node: gap.node,
            name: gap.name,
            count: gap.count,
        }));
        for error in findings.errors {
            let known = |problem: &Problem| {
                problem.verdict == Verdict::LabError && error.contains(&problem.message)
            };
            if !self.problems.iter().any(known) {
                self.problems
                    .push(Problem::in_lab(Verdict::LabError, error));
            }
        }
        self.add_counters(&findings.counters);
        for found in findings.violations {
            let violation = Violation {
                waived: self.waivers.checks.contains(&found.check),
                found,
            };
            if violation.fails() {
                self.problems.push(Problem::in_guest(
                    Verdict::ContractViolation,
                    violation.found.node,
                    violation.message(),
                ));
            }
            self.violations.push(violation);
        }
        for rule in findings.rules.iter().filter(|rule| rule.fired == 0) {
            let why = match (rule.matched, rule.armed) {
                (0, false) => "it is not armed".into(),
                (matches, _) => format!("it matched {matches} times"),
            };
            let message = format!("the rule `{}` never fired; {why}", rule.name);
            self.problems
                .push(Problem::in_lab(Verdict::FaultNeverFired, message));
        }
        self.rules = [findings.removed_rules, findings.rules].concat();
        self.leaks = findings.leaks;
        self.timeline = findings.timeline;
        self.cut.extend(findings.cut);
    }

    fn add_counters(&mut self, by_node: &[Vec<(&'static str, u64)>]) {
        let of = |node: usize| by_node.get(node).into_iter().flatten().copied().collect();
        for (node, guest) in self.guests.iter_mut().enumerate() {
            guest.counters = of(node);
            for card in &mut guest.more_cards {
                card.counters = of(card.node);
            }
        }
        let least = self.least_rdma_bytes;
        for (node, counters) in by_node.iter().enumerate() {
            if let Some((_, moved)) = counters
                .iter()
                .find(|it| it.0 == RDMA_BYTES && it.1 < least)
            {
                let message = format!(
                    "the card moved {moved} bytes by RDMA, and the lab file asks for {least}"
                );
                self.problems
                    .push(Problem::in_guest(Verdict::Failed, node, message));
            }
        }
    }

    pub fn conclude(&mut self, elapsed: Duration) {
        self.seconds = elapsed.as_millis() as f64 / 1000.0;
        self.verdict = Verdict::decide(&self.problems, self.gaps.iter().any(|gap| !gap.waived));
    }

    pub fn summarize(&self) {
        for gap in &self.gaps {
            let Gap {
                node, name, count, ..
            } = gap;
            let waived = if gap.waived { ", waived" } else { "" };
            say(format!(
                "guest {node}: emulator gap: {name} (count {count}{waived})"
            ));
        }
        for Warning { node, line } in &self.waived_warnings {
            say(format!("guest {node}: waived: {line}"));
        }
        for violation in self.violations.iter().filter(|it| !it.fails()) {
            let kind = if violation.waived { "waived" } else { "note" };
            say(format!(
                "guest {}: {kind}: {}",
                violation.found.node,
                violation.message()
            ));
        }
        let mut leaks = BTreeMap::<_, usize>::new();
        for Leak { node, object } in &self.leaks {
            *leaks
                .entry((node, &object.kind, &object.made_by))
                .or_default() += 1;
        }
        for ((node, kind, command), count) in leaks {
            say(format!(
                "guest {node}: never given back: {count} {kind} from {command}"
            ));
        }
        for RuleStatus { name, fired, .. } in self.rules.iter().filter(|rule| rule.fired > 0) {
            say(format!("rule {name} fired (count {fired})"));
        }
        for file in &self.cut {
            say(format!("{file} reached its cap and was cut"));
        }
        for problem in &self.problems {
            say(problem);
        }
        if let Some(stack) = self
            .stacks
            .first()
            .filter(|_| self.verdict == Verdict::GuestBug)
        {
            for frame in stack
                .frames
                .iter()
                .filter(|it| !it.source.is_empty())
                .take(FRAMES_SHOWN)
            {
                say(format!(
                    "  {} {}",
                    frame.function,
                    frame.source.join(" in ")
                ));
            }
        }
        say(format!("{} ({:.1} s)", self.verdict, self.seconds));
    }

    pub fn json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }

    /// One test case, which is an error when the run proves nothing.
    pub fn junit(&self) -> Result<String> {
        let mut status = match self.verdict.exit_status() {
            0 => TestCaseStatus::success(),
            1 => TestCaseStatus::non_success(NonSuccessKind::Failure),
            _ => TestCaseStatus::non_success(NonSuccessKind::Error),
        };
        // The crate strips terminal escapes, and with an unfinished one all the text after it.
        let defused = |text: String| text.replace('\u{1b}', "\u{241b}");
        let problems: Vec<_> = self.problems.iter().map(Problem::to_string).collect();
        status
            .set_type(self.verdict.to_string())
            .set_message(self.verdict.to_string())
            .set_description(defused(problems.join("\n")));

        let name = match self.command.as_slice() {
            [] => "lab".to_owned(),
            words => defused(words.join(" ")),
        };
        let models: Vec<_> = self.guests.iter().map(|guest| guest.model).collect();
        let mut case = TestCase::new(name, status);
        case.set_classname(models.join(","))
            .set_time(Duration::from_secs_f64(self.seconds));

        let mut suite = TestSuite::new("vrnic");
        suite.add_test_case(case);
        let mut report = quick_junit::Report::new("vrnic");
        // XML forbids these two as it does control characters, but the crate lets them through.
        let xml = report.add_test_suite(suite).to_string()?;
        Ok(xml.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server;

    fn failed_with_gap(waived: &str) -> Report {
        let mut lab = Lab::default();
        lab.waive.gaps.push(waived.to_owned());
        let mut report = Report::incomplete(&lab, &["echo".into(), "<&\u{1}>".into()]);
        report
            .problems
            .push(Problem::in_lab(Verdict::Failed, "\u{1b}]\u{ffff}]]>"));
        report.add_findings(Findings {
            gaps: vec![server::Gap {
                node: 0,
                name: "CREATE_DCT".to_owned(),
                count: 1,
            }],
            ..Findings::default()
        });
        report.conclude(Duration::ZERO);
        report
    }

    #[test]
    fn a_waived_gap_is_listed_but_excuses_nothing() {
        assert_eq!(failed_with_gap("OTHER").verdict, Verdict::EmulatorGap);
        let report = failed_with_gap("CREATE_DCT");
        assert_eq!(report.verdict, Verdict::Failed);
        assert!(report.gaps[0].waived);
    }

    #[test]
    fn junit_keeps_text_as_text() {
        let xml = failed_with_gap("OTHER").junit().unwrap();
        assert!(xml.contains(r#"name="echo &lt;&amp;&gt;""#), "{xml}");
        assert!(xml.contains("␛]\u{fffd}]]&gt;</error>"), "{xml}");
    }
}
