//! The benchmark's command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Parser;

use crate::contender::Contender;
use crate::setup::Setup;
use crate::workload::Workload;

#[derive(Parser)]
pub struct Options {
    /// The workloads to run
    #[arg(default_values = ["single", "layered", "memory", "serial", "paced", "race", "flood"])]
    pub workloads: Vec<Workload>,
    /// The path of another weir binary, such as an earlier release, to compare this one with
    #[arg(long)]
    baseline: Option<PathBuf>,
    /// The path of a limitador-server binary
    #[arg(long)]
    limitador: Option<PathBuf>,
    /// The path of an envoyproxy/ratelimit binary
    #[arg(long)]
    ratelimit: Option<PathBuf>,
    /// Leave out the no-op floor
    #[arg(long)]
    no_floor: bool,
    /// Changes every row, as in `--with='--store cluster'`. `--with=--help` lists the flags
    #[arg(long, default_value = "", allow_hyphen_values = true)]
    pub with: String,
    #[arg(long, default_value = "3")]
    pub rounds: NonZeroUsize,
    #[arg(long, default_value_t = 3)]
    pub seconds: u64,
    /// Serve the no-op floor on this port. The benchmark starts a copy of itself with this flag
    #[arg(long, hide = true)]
    pub floor: Option<u16>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    pub fn setup(&self, flags: &str) -> Setup {
        Setup::of(&[flags, &self.with])
    }

    /// The servers that were asked for and can run this setup. weir is the first.
    pub fn contenders(&self, setup: &Setup) -> Vec<Contender> {
        let mut contenders = vec![Contender::Weir];
        if let Some(path) = &self.baseline {
            contenders.push(Contender::Baseline(path.clone()));
        }
        if !self.no_floor {
            contenders.push(Contender::Floor);
        }
        if let Some(path) = &self.limitador {
            contenders.push(Contender::Limitador(path.clone()));
        }
        if let Some(path) = &self.ratelimit {
            contenders.push(Contender::Ratelimit(path.clone()));
            contenders.push(Contender::WeirAsRatelimit);
        }
        contenders.retain(|contender| contender.runs(setup));
        contenders
    }
}
