//! Finds the line of a path in a document. The YAML reader tells positions only in its errors, so
//! this reads the document again and fails on purpose when it gets there.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::problem::Step;

/// A step that is not in the text, such as a merged key, gives the line of its parent.
pub fn line(text: &str, document: usize, path: &[Step]) -> Option<usize> {
    let document = yaml_serde::Deserializer::from_str(text).nth(document)?;
    Some(Seek(path).deserialize(document).err()?.location()?.line())
}

struct Seek<'a>(&'a [Step]);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, node: D) -> Result<(), D::Error> {
        node.deserialize_any(self)
    }
}

/// Scalars are left to the default methods, which fail.
impl<'de> Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a map")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if let [Step::Index(index), rest @ ..] = self.0 {
            for _ in 0..*index {
                items.next_element::<IgnoredAny>()?;
            }
            items.next_element_seed(Seek(rest))?;
        }
        Err(de::Error::custom("here"))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        if let [Step::Key(key), rest @ ..] = self.0 {
            while let Some(found) = entries.next_key_seed(IsKey {
                key,
                is_last: rest.is_empty(),
            })? {
                if found {
                    return entries.next_value_seed(Seek(rest));
                }
                entries.next_value::<IgnoredAny>()?;
            }
        }
        Err(de::Error::custom("here"))
    }
}

/// Fails at the last step's key, since its value may start on a later line.
struct IsKey<'a> {
    key: &'a str,
    is_last: bool,
}

impl<'de> DeserializeSeed<'de> for IsKey<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, node: D) -> Result<bool, D::Error> {
        node.deserialize_str(self)
    }
}

impl Visitor<'_> for IsKey<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<bool, E> {
        if key == self.key && self.is_last {
            Err(E::custom("here"))
        } else {
            Ok(key == self.key)
        }
    }
}
