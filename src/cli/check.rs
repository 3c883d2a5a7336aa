//! `weir check`.

use std::io::{self, Write};
use std::path::Path;

use super::Outcome;
use crate::policy::{Policy, TreeSettings};

pub fn run(path: &Path, merge_domains: bool) -> Outcome {
    let counted =
        |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let policy = Policy::load(path, TreeSettings { merge_domains, ..TreeSettings::default() })?;
    for tree in policy.trees() {
        writeln!(
            io::stdout(),
            "ok: domain {} has {}, in envoyproxy/ratelimit's form",
            tree.name,
            counted(tree.rules.len(), "rule")
        )?;
    }
    for domain in policy.domains() {
        let (routes, limits) =
            (counted(domain.routes().count(), "route"), counted(domain.limits().count(), "limit"));
        writeln!(io::stdout(), "ok: domain {} has {routes} and {limits}", domain.name)?;
    }
    Ok(())
}
