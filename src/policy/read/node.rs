//! A YAML document as a tree whose nodes know where they were written.

use std::borrow::Cow;
use std::sync::Arc;

use super::problem::{Problem, Step};

/// A place in a text. Lines and columns are counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

/// A file may have millions of nodes. So scalars borrow from the file's text, and an alias shares
/// the lists and maps of its anchor.
#[derive(Clone, Debug)]
pub struct Node<'t> {
    pub position: Position,
    pub value: Value<'t>,
}

#[derive(Clone, Debug)]
pub enum Value<'t> {
    Null,
    /// A scalar without quotes, which may be text, a number or a boolean.
    Plain(Cow<'t, str>),
    /// A scalar that is text whatever it looks like: it has quotes, or is a block.
    Text(Cow<'t, str>),
    /// The tag of a scalar that is meant for some other program, such as `!Ref`.
    ForeignTag(Box<str>),
    List(Arc<[Node<'t>]>),
    /// Merge keys are already resolved.
    Map(Arc<[Entry<'t>]>),
}

/// A key and its value.
pub type Entry<'t> = (Node<'t>, Node<'t>);

impl<'t> Node<'t> {
    /// A scalar as it was spelt.
    pub fn as_str(&self) -> Option<&str> {
        match &self.value {
            Value::Plain(text) | Value::Text(text) => Some(text),
            Value::Null | Value::ForeignTag(_) | Value::List(_) | Value::Map(_) => None,
        }
    }

    /// The value under a key, if this is a map that has the key.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entry(key).map(|(_, value)| value)
    }

    /// The entries of a map. A key that has no value stands for an empty one.
    pub fn entries(&self) -> Result<&[Entry<'t>], Problem> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            Value::Null => Ok(&[]),
            _ => Err(Problem::new("expected a map, with `key: value` entries")),
        }
    }

    /// The items of a list. A key that has no value stands for an empty one.
    pub fn items(&self) -> Result<&[Self], Problem> {
        match &self.value {
            Value::List(items) => Ok(items),
            Value::Null => Ok(&[]),
            _ => Err(Problem::new("expected a list, with `- ` before each item")),
        }
    }

    /// Where a path leads, as far as it can be followed. A step into a map ends at the key, since
    /// the value may start on a later line.
    pub(super) fn position_of(&self, path: &[Step]) -> Position {
        let mut node = self;
        let mut position = self.position;
        for step in path {
            let found = match (step, &node.value) {
                (Step::Key(key), _) => node.entry(key).map(|(key, value)| (key.position, value)),
                (Step::Index(index), Value::List(items)) => {
                    items.get(*index).map(|item| (item.position, item))
                }
                (Step::Index(_), _) => None,
            };
            let Some((child_position, child)) = found else {
                break;
            };
            position = child_position;
            node = child;
        }
        position
    }

    fn entry(&self, wanted: &str) -> Option<&Entry<'t>> {
        let Value::Map(entries) = &self.value else {
            return None;
        };
        entries.iter().find(|(key, _)| key.as_str() == Some(wanted))
    }
}
