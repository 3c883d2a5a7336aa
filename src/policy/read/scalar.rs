//! The loose forms that people write: a number with or without quotes, or one item for a list of
//! one. serde's untagged enums could read these, but they lose the cause and the place of an error.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// Text, a whole number or a boolean, as text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scalar(pub String);

/// A boolean in any of its spellings, those of YAML 1.1 too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Scalar")]
pub struct Flag(pub bool);

impl TryFrom<Scalar> for Flag {
    type Error = String;

    fn try_from(text: Scalar) -> Result<Self, String> {
        match &*text.to_lowercase() {
            "true" | "yes" | "y" | "on" => Ok(Self(true)),
            "false" | "no" | "n" | "off" => Ok(Self(false)),
            _ => Err(format!("`{}` is neither true nor false", text.0)),
        }
    }
}

/// A list, or a single item that stands for a list of one.
#[derive(Clone, Debug, PartialEq)]
pub struct OneOrMany<T>(pub Vec<T>);

/// A short form such as `100/s`, or a long one such as `{ rate: 100/s, burst: 200 }`.
#[derive(Clone, Debug, PartialEq)]
pub enum ScalarOrMap<T> {
    Scalar(String),
    Map(T),
}

impl Deref for Scalar {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// A type that can be read from more than one kind of node.
trait Loose<'de>: Sized {
    const EXPECTED: &'static str;

    fn from_text<E: Error>(text: String) -> Result<Self, E>;

    fn from_map<A: MapAccess<'de>>(_: A) -> Result<Self, A::Error> {
        Err(Error::custom(format!(
            "expected {}, not a map",
            Self::EXPECTED
        )))
    }

    fn from_list<A: SeqAccess<'de>>(_: A) -> Result<Self, A::Error> {
        Err(Error::custom(format!(
            "expected {}, not a list",
            Self::EXPECTED
        )))
    }
}

/// Hands each kind of node to the matching method of [`Loose`].
struct LooseVisitor<T>(PhantomData<T>);

impl<'de, T: Loose<'de>> Visitor<'de> for LooseVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        T::from_text(text.to_owned())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<T, E> {
        T::from_text(value.to_string())
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<T, E> {
        T::from_text(number.to_string())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<T, E> {
        T::from_text(number.to_string())
    }

    /// Decimals are refused, since `1.10` and `1.1` are one number but two different texts.
    fn visit_f64<E: Error>(self, _: f64) -> Result<T, E> {
        Err(E::custom(
            "this is a decimal; write a whole number, or put text in quotes",
        ))
    }

    fn visit_unit<E: Error>(self) -> Result<T, E> {
        Err(E::custom(format!(
            "expected {}, but there is none",
            T::EXPECTED
        )))
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<T, A::Error> {
        T::from_map(entries)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<T, A::Error> {
        T::from_list(items)
    }
}

impl Loose<'_> for Scalar {
    const EXPECTED: &'static str = "a value";

    fn from_text<E: Error>(text: String) -> Result<Self, E> {
        Ok(Self(text))
    }
}

impl<'de, T: Deserialize<'de>> Loose<'de> for OneOrMany<T> {
    const EXPECTED: &'static str = "a value or a list";

    fn from_text<E: Error>(text: String) -> Result<Self, E> {
        let item = T::deserialize(text.into_deserializer())?;
        Ok(Self(vec![item]))
    }

    fn from_map<A: MapAccess<'de>>(entries: A) -> Result<Self, A::Error> {
        let item = T::deserialize(MapAccessDeserializer::new(entries))?;
        Ok(Self(vec![item]))
    }

    fn from_list<A: SeqAccess<'de>>(items: A) -> Result<Self, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(Self)
    }
}

impl<'de, T: Deserialize<'de>> Loose<'de> for ScalarOrMap<T> {
    const EXPECTED: &'static str = "a value or a map";

    fn from_text<E: Error>(text: String) -> Result<Self, E> {
        Ok(Self::Scalar(text))
    }

    fn from_map<A: MapAccess<'de>>(entries: A) -> Result<Self, A::Error> {
        T::deserialize(MapAccessDeserializer::new(entries)).map(Self::Map)
    }
}

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(node: D) -> Result<Self, D::Error> {
        node.deserialize_any(LooseVisitor(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(node: D) -> Result<Self, D::Error> {
        node.deserialize_any(LooseVisitor(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for ScalarOrMap<T> {
    fn deserialize<D: Deserializer<'de>>(node: D) -> Result<Self, D::Error> {
        node.deserialize_any(LooseVisitor(PhantomData))
    }
}
