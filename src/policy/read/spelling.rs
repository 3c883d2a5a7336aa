//! Keeps the spelling of numbers and booleans. YAML reads `+4930123`, `0x10` and `True` as values
//! that print differently, while a caller sends them as they were written.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use yaml_serde::Value;

/// Reads the document again beside what was made of it, and turns such values into text.
pub struct Respell<'v>(pub &'v mut Value);

impl<'de> DeserializeSeed<'de> for Respell<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, node: D) -> Result<(), D::Error> {
        let printed = match self.0 {
            Value::Bool(value) => value.to_string(),
            Value::Number(number) if !number.is_f64() => number.to_string(),
            Value::Sequence(_) | Value::Mapping(_) => return node.deserialize_any(self),
            _ => return IgnoredAny::deserialize(node).map(drop),
        };
        let written = String::deserialize(node)?;
        if written != printed {
            *self.0 = written.into();
        }
        Ok(())
    }
}

impl<'de> Visitor<'de> for Respell<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a map")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.0
            .as_sequence_mut()
            .into_iter()
            .flatten()
            .try_for_each(|item| items.next_element_seed(Respell(item)).map(drop))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let Value::Mapping(map) = self.0 else {
            return Ok(());
        };
        for (mut key, mut value) in std::mem::take(map) {
            entries.next_key_seed(Respell(&mut key))?;
            entries.next_value_seed(Respell(&mut value))?;
            map.insert(key, value);
        }
        Ok(())
    }
}
