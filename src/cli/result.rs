//! What a subcommand returns.

use std::error::Error;

/// An error is printed for the user, and ends the program with the exit code 1.
pub type CommandResult<T = ()> = Result<T, Box<dyn Error>>;
