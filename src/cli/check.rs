//! `weir check`.

use std::io::{self, Write};
use std::path::Path;

use super::Outcome;
use crate::policy::Policy;

pub fn run(path: &Path) -> Outcome {
    let counted =
        |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    for domain in Policy::load(path)?.domains() {
        let (routes, limits) =
            (counted(domain.routes().count(), "route"), counted(domain.limits().count(), "limit"));
        writeln!(io::stdout(), "ok: domain {} has {routes} and {limits}", domain.name)?;
    }
    Ok(())
}
