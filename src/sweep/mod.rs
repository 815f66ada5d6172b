//! `vrnic sweep`: many runs that differ in one fault, with their results grouped.

mod groups;
mod trials;

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use indicatif::HumanDuration;
use serde_json::{Value, json};

use self::groups::{Group, Outcome};
use self::trials::Trial;
pub use self::trials::Variation;
use crate::cli::Usage;
use crate::evidence::{self, Evidence};
use crate::host::{Interrupts, say};
use crate::image::digest;
use crate::run::accelerator::Choice;
use crate::run::{self, Parts, Plan};
use crate::verdict::Verdict;

/// Raised when a field changes its meaning or goes away.
const FORMAT_VERSION: u32 = 1;
const SUMMARY: &str = "sweep.json";
/// Holds a digest of all that the runs in the folder depend on.
const IDENTITY: &str = "sweep.id";

pub struct Sweep {
    /// Without the fault file.
    pub plan: Plan,
    pub faults: Value,
    pub variation: Variation,
    pub folder: PathBuf,
    /// The options that give `vrnic run` the same plan, and the text of its lab file.
    pub options: Vec<String>,
    pub lab_file: Option<String>,
}

impl Sweep {
    /// Returns vrnic's exit status.
    pub async fn execute(self, choice: Choice) -> Result<u8> {
        let mut trials = Vec::new();
        if self.variation.repeats() {
            trials = self.variation.repetitions(&self.faults).map_err(Usage)?;
            for trial in &trials {
                self.plan_for(trial).map_err(Usage)?;
            }
        }
        let _lock = evidence::lock(&self.folder, self.plan.share.as_ref()).map_err(Usage)?;
        let mut interrupts = Interrupts::catch()?;
        let parts = Parts::prepare(&self.plan, choice, &mut interrupts).await?;
        self.claim(&parts).map_err(Usage)?;

        if !self.variation.repeats() {
            let trace = self.run_clean(&parts, &mut interrupts).await?;
            trials = self.variation.over_commands(&self.faults, &trace)?;
        }
        let results = self.run_all(&trials, &parts, &mut interrupts).await?;
        let mut groups = groups::group(&results);
        for group in groups.iter_mut().filter(|it| it.verdict != Verdict::Pass) {
            let first = trials.iter().find(|trial| trial.name == group.runs[0]);
            group.reproducer = first
                .map(|it| self.write_reproducer(it, group))
                .transpose()?;
        }
        let summary = json!({"format_version": FORMAT_VERSION, "groups": groups});
        fs::write(self.folder.join(SUMMARY), format!("{summary:#}\n"))?;
        self.print(&groups, trials.len())?;
        Ok(self.exit_status(&groups))
    }

    /// Makes sure that the results already in the folder are this sweep's.
    fn claim(&self, parts: &Parts) -> Result<()> {
        let entries = parts.guests.iter().map(|(_, images)| images);
        let entries = entries.flat_map(|it| it.rdma_core.iter().chain([&it.kernel, &it.root]));
        let modules = self.plan.lab.guests.iter().flat_map(|guest| &guest.modules);
        let modules: io::Result<Vec<_>> = modules.map(|it| fs::read(it).map(digest)).collect();
        let command = self.plan.command.iter().map(|it| it.to_string_lossy());
        let inputs = json!([
            self.options,
            self.lab_file,
            self.faults,
            self.variation.after,
            Vec::from_iter(command),
            Vec::from_iter(entries.map(|entry| &entry.version)),
            modules?,
        ]);
        let (identity, path) = (digest(inputs.to_string()), self.folder.join(IDENTITY));
        ensure!(
            fs::read_to_string(&path)
                .ok()
                .is_none_or(|it| it == identity),
            "{} has a sweep with another kernel, command, file or option; choose another folder",
            self.folder.display()
        );
        Ok(fs::write(path, identity)?)
    }

    fn plan_for(&self, trial: &Trial) -> Result<Plan> {
        let mut plan = self.plan.clone();
        plan.lab.add_faults(&trial.faults, Path::new(&trial.name))?;
        Ok(plan)
    }

    fn folder_of(&self, name: &str) -> PathBuf {
        self.folder.join("runs").join(name)
    }

    async fn run(
        &self,
        name: &str,
        plan: &Plan,
        parts: &Parts,
        interrupts: &mut Interrupts,
    ) -> Result<Outcome> {
        let folder = self.folder_of(name);
        run::run_quietly(plan, parts, &Evidence::open(&folder, None)?, interrupts).await?;
        Outcome::read(&folder).context("the run left no report")
    }

    /// Returns its trace.
    async fn run_clean(&self, parts: &Parts, interrupts: &mut Interrupts) -> Result<PathBuf> {
        let clean = Trial::new("clean".into(), &self.faults)?;
        let folder = self.folder_of(&clean.name);
        if Outcome::read(&folder).is_none_or(|outcome| outcome.verdict != Verdict::Pass) {
            say("recording a clean run");
            let mut plan = self.plan_for(&clean)?;
            plan.recordings.trace = true;
            let outcome = self.run(&clean.name, &plan, parts, interrupts).await?;
            ensure!(
                outcome.verdict == Verdict::Pass,
                "the clean run in {} ended in {}: {}",
                folder.display(),
                outcome.verdict,
                outcome.cause()
            );
        }
        Ok(folder.join(evidence::TRACE))
    }

    /// Takes the results of runs that have ended before.
    async fn run_all(
        &self,
        trials: &[Trial],
        parts: &Parts,
        interrupts: &mut Interrupts,
    ) -> Result<Vec<(String, Outcome)>> {
        let earlier = |trial: &Trial| {
            Outcome::read(&self.folder_of(&trial.name))
                .filter(|it| !matches!(it.verdict, Verdict::Incomplete | Verdict::LabError))
        };
        let earlier: Vec<_> = trials.iter().map(earlier).collect();
        let (total, due) = (
            trials.len(),
            earlier.iter().filter(|it| it.is_none()).count(),
        );
        say(format!("{due} of {total} runs are still to do"));

        let (started, mut done, mut results) = (Instant::now(), 0, Vec::new());
        for (trial @ Trial { name, .. }, earlier) in trials.iter().zip(earlier) {
            let outcome = match earlier {
                Some(outcome) => outcome,
                None => {
                    let outcome = self
                        .run(name, &self.plan_for(trial)?, parts, interrupts)
                        .await?;
                    done += 1;
                    let left = HumanDuration(started.elapsed() / done * (due as u32 - done));
                    say(format!(
                        "[{done}/{due}, {left} left] {name}: {}",
                        outcome.verdict
                    ));
                    outcome
                }
            };
            results.push((name.clone(), outcome));
        }
        Ok(results)
    }

    /// Returns the name of the script.
    fn write_reproducer(&self, trial: &Trial, group: &Group) -> Result<String> {
        let quote = |text: &str| anyhow::Ok(shlex::try_quote(text)?.into_owned());
        let command = self.plan.command.iter().map(|it| it.to_string_lossy());
        let command: Vec<_> = command.collect();
        let mut script = format!(
            "#!/bin/bash\n# {}: {}\n# Arguments, such as --kernel PATH, go to vrnic run.\nfaults={}\n",
            group.verdict,
            group.cause.replace(char::is_control, " "),
            quote(&trial.faults)?
        );
        let mut files = r#"--faults <(printf %s "$faults")"#.to_owned();
        if let Some(text) = &self.lab_file {
            script += &format!("lab={}\n", quote(text)?);
            files += r#" <(printf %s "$lab")"#;
        }
        script += &format!(
            "exec vrnic run {files} {} \"$@\" \\\n  -- {}\n",
            shlex::try_join(self.options.iter().map(|it| &**it))?,
            shlex::try_join(command.iter().map(|it| &**it))?
        );
        let name = format!("{}.sh", trial.name);
        let mut file = File::create(self.folder.join(&name))?;
        file.write_all(script.as_bytes())?;
        file.set_permissions(Permissions::from_mode(0o755))?;
        Ok(name)
    }

    fn print(&self, groups: &[Group], total: usize) -> io::Result<()> {
        let mut out = io::stdout().lock();
        for group in groups {
            let (verdict, count) = (group.verdict, group.runs.len());
            writeln!(out, "{verdict}: {count} of {total} runs")?;
            if let Some(reproducer) = &group.reproducer {
                writeln!(out, "  {}", group.cause.escape_debug())?;
                (group.stack.iter()).try_for_each(|function| writeln!(out, "    {function}"))?;
                writeln!(out, "  {}", self.folder.join(reproducer).display())?;
            }
        }
        Ok(())
    }

    /// Once a command has been refused, COMMAND may well fail.
    fn exit_status(&self, groups: &[Group]) -> u8 {
        let is_excused = |verdict| verdict == Verdict::Failed && !self.variation.repeats();
        let verdicts = groups.iter().map(|group| group.verdict);
        let statuses = verdicts
            .filter(|&it| !is_excused(it))
            .map(Verdict::exit_status);
        statuses.filter(|&status| status != 0).min().unwrap_or(0)
    }
}
