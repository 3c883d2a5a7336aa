//! How a caller describes a call to weir.

use std::fmt::Display;

use bytes::Bytes;

use crate::proto::weir::v1::Attribute;

/// The attributes of a call.
#[derive(Clone, Debug, Default)]
pub struct Call(Vec<Attribute>);

impl Call {
    /// A call without attributes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets an attribute, in place of any earlier value.
    pub fn with(self, key: &str, value: impl Display) -> Self {
        self.with_bytes(key, value.to_string())
    }

    /// Sets an attribute to a value that need not be text, such as a header's.
    pub fn with_bytes(mut self, key: &str, value: impl Into<Vec<u8>>) -> Self {
        self.set(Attribute {
            key: Bytes::copy_from_slice(key.as_bytes()),
            value: value.into().into(),
        });
        self
    }

    /// Sets an attribute unless the call already has it.
    pub(super) fn with_default(self, key: &str, value: impl Display) -> Self {
        if self.0.iter().any(|attribute| attribute.key == key) {
            self
        } else {
            self.with(key, value)
        }
    }

    /// Takes over another call's attributes, in place of any earlier values.
    pub(super) fn merge(&mut self, other: Call) {
        for attribute in other.0 {
            self.set(attribute);
        }
    }

    pub(super) fn into_attributes(self) -> Vec<Attribute> {
        self.0
    }

    fn set(&mut self, attribute: Attribute) {
        self.0.retain(|earlier| earlier.key != attribute.key);
        self.0.push(attribute);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(call: Call) -> Vec<String> {
        call.into_attributes()
            .iter()
            .map(|Attribute { key, value }| {
                format!("{}={}", key.escape_ascii(), value.escape_ascii())
            })
            .collect()
    }

    #[test]
    fn a_later_value_replaces_an_earlier_one() {
        let mut call = Call::new()
            .with("tokens", 1)
            .with("status", 200)
            .with("tokens", 2);
        call.merge(Call::new().with("status", 401));
        assert_eq!(written(call), ["tokens=2", "status=401"]);
    }

    #[test]
    fn a_default_replaces_nothing() {
        let call = Call::new()
            .with("path", "/a")
            .with_default("path", "/b")
            .with_default("method", "GET");
        assert_eq!(written(call), ["path=/a", "method=GET"]);
    }
}
