//! Fault files.

use std::path::Path;

use anyhow::{Result, ensure};
use firmware_model::faults::{BadRule, Rule, Seconds, Vocabulary, check_rule};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::Spanned;

use crate::lab::Waivers;
use crate::yaml;

pub const MAX_RULES: usize = 1024;

/// How the cards of a vrnic lab misbehave.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FaultFile {
    /// Fixes the choices of `chance` and `corrupt`.
    pub seed: u64,
    /// False lets COMMAND start though a card has not come up.
    pub wait_for_ports: Option<bool>,
    /// The seconds that a card tells its driver to wait for a command, if the driver asks.
    pub command_timeout: Option<Seconds>,
    /// Added to those of the lab file.
    pub waive: Waivers,
    #[schemars(with = "Vec<Rule>")]
    rules: Vec<Spanned<Rule>>,
}

impl FaultFile {
    /// Reads rules for `nodes`, which are to run beside the rules called `others`.
    pub fn parse(text: &str, path: &Path, nodes: &[&Vocabulary], others: &[&str]) -> Result<Self> {
        let file: Self = yaml::parse(text, path)?;
        let own = file.rules.iter().map(|rule| &*rule.value.name);
        let names: Vec<_> = others.iter().copied().chain(own).collect();
        ensure!(
            names.len() <= MAX_RULES,
            "{}: a lab has at most {MAX_RULES} rules, not {}",
            path.display(),
            names.len()
        );
        for rule in &file.rules {
            check_rule(&rule.value, nodes, &names).map_err(|BadRule { word, message }| {
                let line = line_of(&word, text, rule.referenced.line() as usize);
                yaml::at_line(path, line as u64, &message)
            })?;
        }
        Ok(file)
    }

    pub fn rules(&self) -> impl Iterator<Item = Rule> {
        self.rules.iter().map(|rule| rule.value.clone())
    }

    pub fn has_only_rules(&self) -> bool {
        let settings = (
            self.seed,
            self.wait_for_ports,
            self.command_timeout.is_some(),
        );
        settings == (0, None, false) && self.waive == Waivers::default()
    }

    pub fn schema() -> Result<String> {
        Ok(serde_json::to_string_pretty(&schemars::schema_for!(Self))?)
    }
}

/// The first line from `first` on that has `word` outside a comment.
fn line_of(word: &str, text: &str, first: usize) -> usize {
    let has_word = |line: &str| {
        let code = line.split('#').next().unwrap_or_default();
        code.split(|c: char| c.is_whitespace() || "{}[],:'\"$".contains(c))
            .any(|it| it == word)
    };
    let mut lines = text.lines().zip(1..).skip(first.saturating_sub(1));
    lines
        .find(|(line, _)| has_word(line))
        .map_or(first, |(_, number)| number)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::models::Model;

    fn parse(text: &str, model: Model) -> Result<FaultFile> {
        FaultFile::parse(text, Path::new("f.yaml"), &[model.vocabulary()], &[])
    }

    #[test]
    fn errors_name_the_line_and_the_nearest_name() {
        for (when, more, then, line, cause) in [
            ("{command: ALOC_PD}", "", "fail", 3, "nearest is `ALLOC_PD`"),
            (
                "{command: [NOP, MLX5_CMD_OP_ALLOC_PD]}",
                "",
                "fail",
                3,
                "nearest is `ALLOC_PD`",
            ),
            (
                "{command: create_qp}",
                "where: {st: RC}",
                "fail",
                4,
                "nearest is `qpc.st`",
            ),
            (
                "{command: create_qp}",
                "where: {qpc.st: RD}",
                "fail",
                4,
                "qpc.st value `RD`",
            ),
            (
                "{command: create_qp}",
                "where: {qpc.mtu: 8}",
                "fail",
                4,
                "3 bits",
            ),
            (
                "{command: NOP}",
                "",
                "{fail-with: BAD_PARAM}",
                5,
                "nearest is `BAD_PARAM_ERR`",
            ),
            ("{command: NOP}", "", "corrupt", 5, "cannot be done"),
            ("{command: NOP}", "", "fial", 5, "fial"),
            (
                "{command: NOP}",
                "",
                "{delay: 1, fail-with: 3}",
                5,
                "must be a list",
            ),
            ("{command: NOP}", "", "[hold, drop]", 5, "only one of"),
            ("{command: NOP}", "chance: 5", "fail", 4, "between 0 and 1"),
            ("{command: NOP}", "guest: 1", "fail", 4, "no guest 1"),
            ("{comand: NOP}", "", "fail", 3, "comand"),
            ("{read: HEALTH}", "", "hold", 5, "cannot be done"),
            ("{request: SEND}", "", "{set: {sqn: 1}}", 5, "cannot be set"),
            ("{mark: go}", "", "drop", 5, "no step"),
            ("{mark: go}", "", "{fault: fatl}", 5, "nearest is `fatal`"),
            ("{mark: go}", "", "{release: b}", 5, "unknown rule `b`"),
            (
                "{mark: go}",
                "",
                "{emit: {event: CQ_ERROR, set: {error_cqn: $cqn}}}",
                5,
                "field `cqn`",
            ),
            ("{rule: later}", "", "{fault: fatal}", 3, "earlier rule"),
        ] {
            let text = format!("rules:\n- name: a\n  when: {when}\n  {more}\n  then: {then}\n");
            let error = parse(&text, Model::Connectx5).unwrap_err().to_string();
            assert!(
                error.starts_with(&format!("f.yaml:{line}: ")),
                "{text}{error}"
            );
            assert!(error.contains(cause), "{text}{error}");
        }
    }

    #[test]
    fn the_shipped_schema_is_current() {
        let shipped = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/faults/schema.json");
        assert!(
            fs::read_to_string(shipped).unwrap().trim() == FaultFile::schema().unwrap(),
            "run: vrnic devices --schema > examples/faults/schema.json"
        );
    }
}
