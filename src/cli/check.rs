//! `weir check`, which compiles a policy and says what is in it or what is wrong with it.

use std::io::{self, Write};
use std::path::PathBuf;

use super::result::CommandResult;
use crate::compat::{DescriptorSettings, Ruleset};
use crate::policy::Files;

#[derive(clap::Args)]
pub struct Options {
    /// A policy file, or a folder of them
    path: PathBuf,
    /// Read files of any name in the folder and below it, as envoyproxy/ratelimit does
    #[arg(long, env = "WEIR_EVERY_FILE")]
    every_file: bool,
    /// Let several envoyproxy/ratelimit files add to one domain
    #[arg(long, env = "WEIR_MERGE_DOMAINS")]
    merge_domains: bool,
}

pub fn run(options: Options) -> CommandResult {
    let files = Files {
        path: options.path,
        every_file: options.every_file,
    };
    let settings = DescriptorSettings {
        merge_domains: options.merge_domains,
        ..DescriptorSettings::default()
    };
    let rules = Ruleset::load(&files, settings)?;

    for warning in rules.policy.warnings() {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    let mut out = io::stdout();
    for domain in rules.descriptors.domains() {
        let name = &domain.name;
        let count = counted(domain.rules.len(), "rule");
        writeln!(
            out,
            "ok: domain {name} has {count}, in envoyproxy/ratelimit's form"
        )?;
    }
    for domain in rules.policy.domains() {
        let name = &domain.name;
        let routes = counted(domain.routes().count(), "route");
        let limits = counted(domain.limits().count(), "limit");
        writeln!(out, "ok: domain {name} has {routes} and {limits}")?;
    }
    Ok(())
}

fn counted(count: usize, noun: &str) -> String {
    match count {
        1 => format!("1 {noun}"),
        _ => format!("{count} {noun}s"),
    }
}
