//! Collects the flags that the variables stand for.

use std::fmt::Display;

use super::variables::Variables;

pub struct Flags<'v> {
    variables: &'v Variables,
    arguments: Vec<String>,
}

impl<'v> Flags<'v> {
    pub fn new(variables: &'v Variables) -> Self {
        Self {
            variables,
            arguments: Vec::new(),
        }
    }

    pub fn set(&mut self, flag: &str, value: impl Display) {
        self.push(flag, format!("--{flag}={value}"));
    }

    pub fn switch_on(&mut self, flag: &str) {
        self.push(flag, format!("--{flag}"));
    }

    /// Gives the flag the variable's value, if that is set.
    pub fn copy(&mut self, variable: &str, flag: &str) {
        if let Some(value) = self.variables.get(variable) {
            self.set(flag, value);
        }
    }

    /// weir's own variable for a flag must win over envoyproxy/ratelimit's, and it would lose to an
    /// argument.
    fn push(&mut self, flag: &str, argument: String) {
        let weirs_variable = format!("WEIR_{}", flag.to_uppercase().replace('-', "_"));
        if self.variables.get(&weirs_variable).is_none() {
            self.arguments.push(argument);
        }
    }

    pub fn into_arguments(self) -> Vec<String> {
        self.arguments
    }
}
