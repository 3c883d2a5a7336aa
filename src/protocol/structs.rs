//! Builds the `google.protobuf.Struct` that holds free-form metadata.

use pbjson_types::value::Kind;
use pbjson_types::{ListValue, Struct};
use serde_json::{Map, Value};

/// This rounds a whole number that a float cannot hold. `Struct`'s own `Deserialize` fails on one,
/// which would cost a response all its metadata.
pub fn from_json(map: Map<String, Value>) -> Struct {
    let fields = map.into_iter();
    let fields = fields.map(|(name, value)| (name, value_from_json(value)));
    Struct {
        fields: fields.collect(),
    }
}

fn value_from_json(value: Value) -> pbjson_types::Value {
    let kind = match value {
        Value::Null => Kind::NullValue(0),
        Value::Bool(value) => Kind::BoolValue(value),
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
        Value::String(text) => Kind::StringValue(text),
        Value::Array(items) => Kind::ListValue(ListValue {
            values: items.into_iter().map(value_from_json).collect(),
        }),
        Value::Object(map) => Kind::StructValue(from_json(map)),
    };
    kind.into()
}
