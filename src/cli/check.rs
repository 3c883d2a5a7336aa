//! `weir check`.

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

pub fn run(
    Options {
        path,
        every_file,
        merge_domains,
    }: Options,
) -> CommandResult {
    let counted =
        |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let settings = DescriptorSettings {
        merge_domains,
        ..DescriptorSettings::default()
    };
    let rules = Ruleset::load(&Files { path, every_file }, settings)?;
    for domain in rules.descriptors.domains() {
        writeln!(
            io::stdout(),
            "ok: domain {} has {}, in envoyproxy/ratelimit's form",
            domain.name,
            counted(domain.rules.len(), "rule")
        )?;
    }
    for domain in rules.policy.domains() {
        let (routes, limits) = (
            counted(domain.routes().count(), "route"),
            counted(domain.limits().count(), "limit"),
        );
        writeln!(
            io::stdout(),
            "ok: domain {} has {routes} and {limits}",
            domain.name
        )?;
    }
    Ok(())
}
