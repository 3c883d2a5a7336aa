//! Reads a node into a Rust type by serde.

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{Error as _, IntoDeserializer, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};
use serde_path_to_error::Segment;

use super::node::{Entry, Node, Value};
use super::problem::Problem;
use super::suggest::unknown;

/// Reads a node, or any other input of serde's. A problem has the path to where reading failed.
pub fn deserialize<'de, T: Deserialize<'de>>(input: impl Deserializer<'de>) -> Result<T, Problem> {
    serde_path_to_error::deserialize(input).map_err(|error| {
        let mut problem = Problem::new(with_suggestion(error.inner().to_string()));
        for segment in error.path().iter().rev() {
            problem = match segment {
                Segment::Seq { index } => problem.at(*index),
                Segment::Map { key } => problem.at(key.as_str()),
                Segment::Enum { .. } | Segment::Unknown => problem,
            };
        }
        problem
    })
}

/// serde writes "unknown field `a`, expected one of `b`, `c`". This names the nearest instead.
fn with_suggestion(message: String) -> String {
    let what = if message.starts_with("unknown field `") {
        "key"
    } else if message.starts_with("unknown variant `") {
        "value"
    } else {
        return message;
    };
    let mut quoted = message.split('`').skip(1).step_by(2);
    let written = quoted.next().unwrap_or_default();
    unknown(what, written, quoted)
}

impl<'de> IntoDeserializer<'de> for &'de Node<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for &'de Node<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.value {
            Value::Null => visitor.visit_unit(),
            Value::Plain(text) => visit_plain(text, visitor),
            Value::Text(text) => visitor.visit_str(text),
            Value::ForeignTag(tag) => Err(Error::custom(format!(
                "`{tag}` is a YAML tag that weir does not know; put text in quotes"
            ))),
            Value::List(items) => visit_list(items, visitor),
            Value::Map(entries) => visit_map(entries, visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.as_str() {
            Some(text) => visitor.visit_str(text),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visit_list(&[], visitor),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visit_map(&[], visitor),
            // serde would fill a struct's fields from a list, in their order.
            Value::List(_) => Err(Error::invalid_type(Unexpected::Seq, &visitor)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_map(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.as_str() {
            Some(text) => visitor.visit_enum(text.into_deserializer()),
            None => Err(Error::custom(format!(
                "expected one of `{}`",
                variants.join("`, `")
            ))),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple
        tuple_struct
    }
}

/// A whole number or a boolean is typed only if it prints as it was written. YAML would also read
/// `+4930123`, `007` and `True` as such, but a caller sends them with that spelling.
fn visit_plain<'de, V: Visitor<'de>>(text: &str, visitor: V) -> Result<V::Value, Error> {
    if let Ok(flag) = text.parse() {
        return visitor.visit_bool(flag);
    }
    if let Ok(number) = text.parse::<i64>()
        && number.to_string() == text
    {
        return visitor.visit_i64(number);
    }
    if text.contains(['.', 'e', 'E'])
        && let Ok(number) = text.parse::<f64>()
        && number.is_finite()
    {
        return visitor.visit_f64(number);
    }
    visitor.visit_str(text)
}

fn visit_list<'de, V: Visitor<'de>>(items: &'de [Node], visitor: V) -> Result<V::Value, Error> {
    SeqDeserializer::new(items.iter()).deserialize_any(visitor)
}

fn visit_map<'de, V: Visitor<'de>>(entries: &'de [Entry], visitor: V) -> Result<V::Value, Error> {
    let pairs = entries.iter().map(|(key, value)| (key, value));
    MapDeserializer::new(pairs).deserialize_any(visitor)
}
