//! `weir init`: writes a starter policy, and the schema that lets an editor check it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use super::result::CommandResult;

const STARTER: &[u8] = include_bytes!("../../config/starter.yaml");
const SCHEMA: &[u8] = include_bytes!("../../config/schema.json");

pub fn run(folder: &Path) -> CommandResult {
    let policy = folder.join("policy.yaml");
    let shown = policy.display();
    write_files(folder, &policy).map_err(|error| format!("{shown}: {error}"))?;
    writeln!(
        io::stdout(),
        "wrote {shown}; serve it with: weir serve --config {shown}"
    )?;
    Ok(())
}

/// A policy that is already there is an error, and is never overwritten.
fn write_files(folder: &Path, policy: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    File::create_new(policy)?.write_all(STARTER)?;
    fs::write(folder.join("weir.schema.json"), SCHEMA)
}
