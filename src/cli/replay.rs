//! `weir replay`.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use super::{Outcome, chosen_domain};
use crate::policy::Policy;
use crate::replay::{Fields, Findings, Logs, Report, Simulation};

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
    #[arg(long = "field", value_name = "ATTRIBUTE=FIELD", value_parser = super::attribute)]
    fields: Vec<(String, String)>,
    /// The policy that it would replace, to show who is newly refused
    #[arg(long, value_name = "POLICY")]
    against: Option<PathBuf>,
    /// Also write the report, with plots, to this file
    #[arg(long, value_name = "PATH")]
    html: Option<PathBuf>,
}

pub fn run(options: Options) -> Outcome {
    let policy = Policy::load(&options.policy, Default::default())?;
    let earlier = options
        .against
        .map(|path| Policy::load(&path, Default::default()))
        .transpose()?;
    let domain = chosen_domain(&policy, options.domain.as_deref(), "--domain")?;
    let (fields, mut unseen) = (Fields::new(options.fields.clone()), options.fields);
    let mut simulation = Simulation::new(&policy, domain, &fields)?;
    let mut baseline = match &earlier {
        Some(earlier) => Some(Simulation::new(
            earlier,
            earlier.find_domain(&domain.name)?,
            &fields,
        )?),
        None => None,
    };

    let (mut logs, mut findings) = (Logs::open(&options.logs, &fields)?, Findings::default());
    let shows_progress = io::stderr().is_terminal();
    while let Some(entry) = logs.next()? {
        unseen.retain(|(name, _)| !fields.has(&entry, name));
        let passed_before = baseline
            .as_mut()
            .map(|baseline| baseline.decide(&entry))
            .transpose()?
            .map(|(decision, _)| decision.is_allowed());
        let (decision, who) = simulation.decide(&entry)?;
        findings.add(&entry, &decision, who, passed_before);
        if shows_progress && findings.calls.is_multiple_of(LINES_BETWEEN_PROGRESS) {
            eprint!("{} calls\r", findings.calls);
        }
    }

    let reading = logs.into_reading();
    if findings.calls == 0 {
        let example = reading
            .examples
            .first()
            .map(|(place, cause)| format!("; {place}: {cause}"));
        return Err(format!("no call could be read{}", example.unwrap_or_default()).into());
    }
    if let Some((name, field)) = unseen.first() {
        return Err(format!("--field {name}={field}: no line has a value for `{field}`").into());
    }
    let report = Report::new(domain, findings, reading, earlier.is_some());
    write!(io::stdout(), "{report}")?;
    if let Some(path) = options.html {
        fs::write(&path, report.page()).map_err(|error| format!("{}: {error}", path.display()))?;
    }
    Ok(())
}
