//! Keeps the imports in src/ pointing one way.
//!
//! `parse` notes what each file defines and which paths it mentions. `resolve` follows each path to
//! the file that defines the item, and `rules` looks for cycles and for imports of `compat` among
//! the results. `checks` applies that to src/, and to small made-up trees.
//!
//! Three things are not imports: a mod.rs's `mod` and `pub use` lines, and code under
//! `#[cfg(test)]`. Types are not inferred, so a method call counts only if it is on `self`.

mod checks;
mod parse;
mod resolve;
mod rules;
