//! `weir replay`: runs access logs through a policy, and prints the report.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use super::arguments::attribute;
use super::domain::chosen_domain;
use super::result::CommandResult;
use crate::policy::Policy;
use crate::replay::{Fields, Findings, Logs, Report, Simulation, Verdict};

const LINES_BETWEEN_PROGRESS: u64 = 1 << 18;

#[derive(clap::Args)]
pub struct Options {
    /// A policy file, or a folder of them
    policy: PathBuf,
    /// Access logs, plain or gzipped; `-` is standard input
    #[arg(default_value = "-")]
    logs: Vec<PathBuf>,
    /// The domain, if the policy has more than one
    #[arg(long, env = "WEIR_DOMAIN")]
    domain: Option<String>,
    /// Take an attribute from a field of the log, as in tenant=user
    #[arg(long = "field", value_name = "ATTRIBUTE=FIELD", value_parser = attribute)]
    fields: Vec<(String, String)>,
    /// The policy that it would replace, to show who is newly refused
    #[arg(long, value_name = "POLICY")]
    against: Option<PathBuf>,
    /// Also write the report, with plots, to this file
    #[arg(long, value_name = "PATH")]
    html: Option<PathBuf>,
}

pub fn run(options: Options) -> CommandResult {
    let policy = Policy::load(&options.policy, Default::default())?;
    let baseline_policy = match &options.against {
        Some(path) => Some(Policy::load(path, Default::default())?),
        None => None,
    };
    let domain = chosen_domain(&policy, options.domain.as_deref(), "--domain")?;
    let fields = Fields::new(&options.fields);
    let mut simulation = Simulation::new(&policy, domain, &fields)?;
    let mut baseline = match &baseline_policy {
        Some(policy) => Some(Simulation::new(
            policy,
            policy.find_domain(&domain.name)?,
            &fields,
        )?),
        None => None,
    };

    let mut logs = Logs::open(&options.logs, &fields)?;
    let mut findings = Findings::default();
    // A `--field` for which no line has a value is probably misspelt.
    let mut unused_mappings = options.fields;
    let shows_progress = io::stderr().is_terminal();
    while let Some(entry) = logs.next_entry()? {
        unused_mappings.retain(|(name, _)| !fields.has_value(&entry, name));
        let mut baseline_verdict = None;
        if let Some(baseline) = &mut baseline {
            let (decision, _) = baseline.decide(&entry)?;
            baseline_verdict = Some(Verdict::of(&decision));
        }
        let (decision, who) = simulation.decide(&entry)?;
        findings.add(&entry, &decision, who, baseline_verdict);
        if shows_progress && findings.calls.is_multiple_of(LINES_BETWEEN_PROGRESS) {
            eprint!("{} calls\r", findings.calls);
        }
    }

    let problems = logs.into_problems();
    if findings.calls == 0 {
        let mut message = String::from("no call could be read");
        if let Some(line) = problems.examples.first() {
            message += &format!("; {}: {}", line.location, line.cause);
        }
        return Err(message.into());
    }
    if let Some((name, field)) = unused_mappings.first() {
        return Err(format!("--field {name}={field}: no line has a value for `{field}`").into());
    }
    let report = Report::new(domain, findings, &problems);
    write!(io::stdout(), "{report}")?;
    if let Some(path) = options.html {
        fs::write(&path, report.page()).map_err(|error| format!("{}: {error}", path.display()))?;
    }
    Ok(())
}
