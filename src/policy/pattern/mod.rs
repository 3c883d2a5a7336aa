//! The regular expressions of conditions.
//!
//! `regex` compiles them and holds a file's expressions to a bound on memory. Most of that memory
//! would go to Unicode classes such as `\w`, so `alphabet` first shrinks those, without changing
//! what an expression matches. `outline` tells when an expression can never match.

mod alphabet;
mod outline;
mod regex;

pub(super) use self::regex::{Case, Pattern, PatternCompiler};
