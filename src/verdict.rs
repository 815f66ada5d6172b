//! How what went wrong in a run becomes its verdict.

use std::fmt;

use serde::{Deserialize, Serialize};

/// In order of precedence: the first that applies is the run's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// The run has not ended, or was interrupted.
    Incomplete,
    LabError,
    GuestBug,
    ContractViolation,
    NoBoot,
    EmulatorGap,
    Failed,
    FaultNeverFired,
    Pass,
}

impl Verdict {
    pub fn decide(problems: &[Problem], unwaived_gaps: bool) -> Self {
        match problems.iter().map(|problem| problem.verdict).min() {
            None => Self::Pass,
            Some(Self::Failed) if unwaived_gaps => Self::EmulatorGap,
            Some(verdict) => verdict,
        }
    }

    /// 125 says that the run proves nothing, which makes `git bisect` skip it.
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::GuestBug | Self::ContractViolation | Self::Failed => 1,
            Self::Incomplete
            | Self::LabError
            | Self::NoBoot
            | Self::EmulatorGap
            | Self::FaultNeverFired => 125,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One thing that went wrong, and the verdict that it would give by itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub verdict: Verdict,
    pub node: Option<usize>,
    pub message: String,
}

impl Problem {
    pub fn in_lab(verdict: Verdict, message: impl Into<String>) -> Self {
        Self {
            verdict,
            node: None,
            message: message.into(),
        }
    }

    pub fn in_guest(verdict: Verdict, node: usize, message: impl Into<String>) -> Self {
        Self {
            node: Some(node),
            ..Self::in_lab(verdict, message)
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.node {
            Some(node) => write!(f, "guest {node}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    fn decide(verdicts: &[Verdict], gaps: bool) -> Verdict {
        let problems: Vec<_> = verdicts.iter().map(|&v| Problem::in_lab(v, "")).collect();
        Verdict::decide(&problems, gaps)
    }

    #[test]
    fn the_gravest_problem_decides() {
        assert_eq!(decide(&[], false), Pass);
        assert_eq!(decide(&[Failed], false), Failed);
        assert_eq!(decide(&[Failed, NoBoot], false), NoBoot);
        assert_eq!(decide(&[NoBoot, GuestBug, Failed], false), GuestBug);
        assert_eq!(decide(&[GuestBug, LabError], false), LabError);
    }

    #[test]
    fn a_gap_excuses_only_a_plain_failure() {
        assert_eq!(decide(&[Failed], true), EmulatorGap);
        assert_eq!(EmulatorGap.exit_status(), 125);
        assert_eq!(decide(&[], true), Pass);
        assert_eq!(decide(&[Failed, GuestBug], true), GuestBug);
        assert_eq!(decide(&[Failed, NoBoot], true), NoBoot);
    }
}
