//! `weir init`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use super::Outcome;

pub fn run(folder: &Path) -> Outcome {
    let policy = folder.join("policy.yaml");
    let write = || {
        fs::create_dir_all(folder)?;
        File::create_new(&policy)?.write_all(include_bytes!("../../config/starter.yaml"))?;
        fs::write(
            folder.join("weir.schema.json"),
            include_bytes!("../../config/schema.json"),
        )
    };
    write().map_err(|error| format!("{}: {error}", policy.display()))?;
    Ok(writeln!(
        io::stdout(),
        "wrote {0}; serve it with: weir serve --config {0}",
        policy.display()
    )?)
}
