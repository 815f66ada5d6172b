//! The command line.

mod ctl;
mod devices;
mod image;
mod serve;
mod sweep;
mod trace;

use std::ffi::OsString;
use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use crate::evidence::{Evidence, Recordings};
use crate::host::{Interrupted, say};
use crate::kernel::Source;
use crate::lab::{Guest, LEAST_MEMORY_MIB, Lab, MOST_MEMORY_MIB, Seconds};
use crate::qemu::Share;
use crate::run::accelerator::Choice;
use crate::run::{Plan, Work};
use crate::timing::{MOST_SLOWDOWN, Mode};
use crate::verdict::Verdict;
use crate::{doctor, run, yaml};

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(10);
const USAGE_STATUS: u8 = 2;

/// Emulates real RDMA cards for QEMU, so that stock Linux drivers and rdma-core run on them
#[derive(Parser)]
#[command(name = "vrnic", version, after_help = ENVIRONMENT)]
enum Cli {
    /// Boot guests, run a command in each, and give a verdict
    #[command(after_help = RUN_EXAMPLES, args_override_self = true)]
    Run(RunOptions),
    /// Run many times, failing each firmware command in turn or varying a fault, and group the results
    Sweep(sweep::Options),
    /// Serve cards to QEMUs that you start yourself, and print the arguments that attach each
    Serve(serve::Options),
    /// Add a card to somebody else's QEMU command line, and serve it while that QEMU runs
    Wrap(serve::WrapOptions),
    /// Look into a running lab, and inject faults
    Ctl(ctl::Options),
    /// Print a trace, or export it for Perfetto
    Trace(trace::Options),
    /// List the models, or what a rule may name on one
    Devices(devices::Options),
    /// Manage the cached QEMU, kernels and guest image
    Image {
        #[command(subcommand)]
        action: image::Action,
    },
    /// Check that this host can run guests
    Doctor,
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Man { folder: PathBuf },
}

const ENVIRONMENT: &str = "\
Environment:
  VRNIC_CACHE       The cache folder [default: ~/.cache/vrnic]
  VRNIC_QEMU        Your own qemu-system-x86_64, 10.1 or later
  VRNIC_QEMU_ARM64  Your own qemu-system-aarch64, 10.1 or later
  VRNIC_LOG         What to log, such as info [default: warn]";

const RUN_EXAMPLES: &str = "\
Examples:
  vrnic run --device connectx5 -- ibv_devinfo
  vrnic run --device connectx5 --pair -- ib_write_bw -s 65536
  vrnic run --device connectx5,soft-roce --share .:ro -- ./test.sh

Exit status: 0 pass, 1 failure or guest bug, 2 bad arguments, 125 the run proves nothing";

#[derive(Args)]
struct LabOptions {
    /// A lab file
    #[arg(value_name = "LAB.yaml")]
    file: Option<PathBuf>,
    /// One guest for each entry, with several cards if it is A+B; `vrnic devices` lists them [default: connectx5]
    #[arg(long, value_name = "MODEL[,MODEL...]", value_delimiter = ',', value_parser = Guest::with_cards)]
    device: Vec<Guest>,
    /// This many guests of the one model
    #[arg(long, value_name = "N")]
    guests: Option<usize>,
    /// A fault file
    #[arg(long, value_name = "FILE")]
    faults: Option<PathBuf>,
    /// What the cards' work costs [default: fast]
    #[arg(long)]
    timing: Option<Mode>,
    /// Make the cards and the wire this many times slower than their profiles say
    #[arg(long, value_name = "FACTOR", value_parser = clap::value_parser!(u32).range(1..=MOST_SLOWDOWN.into()))]
    slowdown: Option<u32>,
}

impl LabOptions {
    fn into_lab(self) -> Result<Lab> {
        let mut lab = match &self.file {
            Some(path) => Lab::read(path)?,
            None => Lab::default(),
        };
        lab.choose_guests(&self.device, self.guests)?;
        lab.choose_timing(self.timing, self.slowdown)?;
        if let Some(path) = &self.faults {
            lab.add_faults(&yaml::read("fault", path)?, path)?;
        }
        Ok(lab)
    }
}

/// For every guest, over what the lab file says.
#[derive(Args)]
struct GuestOptions {
    /// One of Debian's kernels, or your own build tree or package [default: 6.12]
    #[arg(long, value_name = "5.10|6.12|latest|PATH")]
    kernel: Option<Source>,
    /// A rebuilt module, to take the place of the kernel's own; may be repeated
    #[arg(long, value_name = "FILE.ko")]
    module: Vec<PathBuf>,
    /// A source tree of rdma-core, to build and use in place of Debian's
    #[arg(long, value_name = "DIR")]
    rdma_core: Option<PathBuf>,
    /// More kernel arguments
    #[arg(long, value_name = "ARGUMENTS")]
    append: Option<String>,
    /// The memory of each guest [default: 1024]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(i64::from(LEAST_MEMORY_MIB)..=MOST_MEMORY_MIB.into()))]
    memory: Option<u32>,
    /// Put the cards behind an IOMMU, so that a stray DMA is refused
    #[arg(long)]
    iommu: bool,
    /// More Debian packages for the guests
    #[arg(long, value_name = "NAME[,NAME...]", value_delimiter = ',')]
    package: Vec<String>,
}

impl GuestOptions {
    fn apply(&self, guest: &mut Guest) {
        if let Some(kernel) = &self.kernel {
            guest.kernel = kernel.clone();
        }
        if let Some(arguments) = &self.append {
            guest.kernel_arguments += &format!(" {arguments}");
        }
        guest.rdma_core = self.rdma_core.clone().or(guest.rdma_core.take());
        guest.modules.extend_from_slice(&self.module);
        guest.packages.extend_from_slice(&self.package);
        guest.memory_mib = self.memory.unwrap_or(guest.memory_mib);
        guest.iommu |= self.iommu;
    }
}

#[derive(Args)]
struct RunOptions {
    #[command(flatten)]
    lab: LabOptions,
    /// Two guests: once COMMAND listens in guest 0, guest 1 runs it with guest 0's address appended
    #[arg(long, requires = "command")]
    pair: bool,
    #[command(flatten)]
    guest: GuestOptions,
    /// What runs the guests' instructions
    #[arg(long, default_value = "auto")]
    accel: Choice,
    /// The folder where COMMAND starts; with :ro the guests' writes to it are discarded
    #[arg(long, value_name = "DIR[:ro]")]
    share: Option<Share>,
    /// Keep the reports and logs in this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    recordings: Recordings,
    /// Stop the guests and the cards whenever a rule fires, and wait for gdb
    #[arg(long)]
    gdb: bool,
    /// Fail if COMMAND runs longer than this [default: 600]
    #[arg(long, value_name = "SECONDS", value_parser = parse_timeout)]
    timeout: Option<Duration>,
    /// Run as root in each guest, with no shell [default: a shell in guest 0]
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl RunOptions {
    fn into_plan(mut self) -> Result<Plan> {
        let work = match (self.pair, self.command.is_empty()) {
            (true, _) => Work::Pair,
            (false, true) => Work::Shell,
            (false, false) => Work::Everywhere,
        };
        if work == Work::Pair {
            let count = *self.lab.guests.get_or_insert(2);
            ensure!(count == 2, "--pair takes two guests, not {count}");
        }
        let mut lab = self.lab.into_lab()?;
        ensure!(
            !(lab.timing.mode() == Mode::Lockstep && matches!(self.accel, Choice::Kvm)),
            "lock-step timing counts the guests' instructions, which KVM cannot"
        );
        for guest in &mut lab.guests {
            self.guest.apply(guest);
            guest.check()?;
            if self.gdb {
                // So that the addresses are those in vmlinux.
                guest.kernel_arguments += " nokaslr";
            }
        }
        lab.has_debugger = self.gdb;
        let default_timeout = (work != Work::Shell).then_some(DEFAULT_TIMEOUT);
        Ok(Plan {
            lab,
            work,
            command: self.command,
            share: self.share,
            recordings: self.recordings,
            timeout: self.timeout.or(default_timeout),
        })
    }
}

fn parse_timeout(text: &str) -> Result<Duration> {
    let number: f64 = text.parse().context("not a number of seconds")?;
    ensure!(number > 0.0, "a timeout must be more than 0 seconds");
    Ok(Seconds::try_from(number).map_err(anyhow::Error::msg)?.0)
}

/// Marks an error as the user's: bad arguments or files, with nothing started.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct Usage(pub anyhow::Error);

pub fn command() -> clap::Command {
    Cli::command()
}

pub fn main() -> ExitCode {
    let matches = command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let filter = EnvFilter::builder()
        .with_env_var("VRNIC_LOG")
        .with_default_directive(LevelFilter::WARN.into())
        .from_env_lossy();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .init();

    ExitCode::from(block_on(execute(cli, &matches)).unwrap_or_else(|error| {
        let cause = error.downcast_ref::<io::Error>().map(io::Error::kind);
        if cause != Some(io::ErrorKind::BrokenPipe) {
            say(format!("error: {error:#}"));
        }
        match error.downcast_ref::<Interrupted>() {
            Some(signal) => signal.exit_status(),
            None if error.is::<Usage>() => USAGE_STATUS,
            None => Verdict::LabError.exit_status(),
        }
    }))
}

fn block_on(work: impl Future<Output = Result<u8>>) -> Result<u8> {
    // Children die with the thread that started them, so that must be the main thread.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let status = runtime.block_on(work);
    // A read of standard input cannot be cancelled.
    runtime.shutdown_background();
    status
}

async fn execute(cli: Cli, matches: &ArgMatches) -> Result<u8> {
    match cli {
        Cli::Run(mut options) => {
            let (choice, out) = (options.accel, options.out.take());
            let plan = options.into_plan().map_err(Usage)?;
            let evidence = Evidence::in_or_temporary(out.as_deref(), plan.share.as_ref());
            run::run(plan, choice, evidence.map_err(Usage)?).await
        }
        Cli::Sweep(options) => {
            let (_, matches) = matches.subcommand().expect("clap has found it");
            options.execute(matches).await
        }
        Cli::Serve(options) => options.execute().await,
        Cli::Wrap(options) => options.execute().await,
        Cli::Ctl(options) => options.execute().map(|()| 0),
        Cli::Trace(options) => options.execute().map(|()| 0),
        Cli::Devices(options) => options.execute().map(|()| 0),
        Cli::Image { action } => action.execute().await.map(|()| 0),
        Cli::Doctor => doctor::doctor().await,
        Cli::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "vrnic", &mut script);
            Ok(io::stdout().write_all(&script).map(|()| 0)?)
        }
        Cli::Man { folder } => fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
            .with_context(|| format!("cannot write to {}", folder.display()))
            .map(|()| 0),
    }
}
