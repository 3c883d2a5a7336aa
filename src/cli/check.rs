//! `weir check`.

use std::io::{self, Write};
use std::path::PathBuf;

use super::Outcome;
use crate::policy::{Files, Policy, TreeSettings};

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
) -> Outcome {
    let counted =
        |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let settings = TreeSettings {
        merge_domains,
        ..TreeSettings::default()
    };
    let policy = Policy::of_files(&Files { path, every_file }, settings)?;
    for tree in policy.trees() {
        writeln!(
            io::stdout(),
            "ok: domain {} has {}, in envoyproxy/ratelimit's form",
            tree.name,
            counted(tree.rules.len(), "rule")
        )?;
    }
    for domain in policy.domains() {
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
