//! A copy of the environment, read as envoyproxy/ratelimit reads it.

use std::collections::BTreeMap;
use std::env;

pub struct Variables(BTreeMap<String, String>);

impl Variables {
    /// Variables that are not UTF-8 are left out.
    pub fn of_process() -> Self {
        let mut variables = BTreeMap::new();
        for (name, value) in env::vars_os() {
            if let (Ok(name), Ok(value)) = (name.into_string(), value.into_string()) {
                variables.insert(name, value);
            }
        }
        Self(variables)
    }

    /// Takes `NAME=VALUE` pairs with spaces between them.
    #[cfg(test)]
    pub fn parse(text: &str) -> Self {
        let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
        Self(
            pairs
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    pub fn get_or<'a>(&'a self, name: &str, default: &'a str) -> &'a str {
        self.get(name).unwrap_or(default)
    }

    /// None if the variable is unset.
    pub fn boolean(&self, name: &str) -> Result<Option<bool>, String> {
        match self.get(name).map(str::to_lowercase).as_deref() {
            None => Ok(None),
            Some("1" | "t" | "true") => Ok(Some(true)),
            Some("0" | "f" | "false") => Ok(Some(false)),
            Some(other) => Err(format!("{name} is `{other}`, but takes true or false")),
        }
    }

    /// For a switch that is off by default.
    pub fn is_on(&self, name: &str) -> Result<bool, String> {
        Ok(self.boolean(name)?.unwrap_or(false))
    }
}
