//! Builds the tree of each document from the YAML parser's events, and resolves aliases and merge
//! keys on the way.

use std::borrow::Cow;
use std::path::Path;

use foldhash::{HashMap, HashSet};
use granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::budget::{Budget, MAX_DEPTH, Size};
use super::error::PolicyError;
use super::node::{Entry, Node, Position, Value};

/// The parser's id for a node that has no anchor.
const NO_ANCHOR: usize = 0;

const MERGE_KEY: &str = "<<";

struct SyntaxError {
    position: Position,
    cause: String,
}

impl From<ScanError> for SyntaxError {
    fn from(error: ScanError) -> Self {
        let cause = match error.kind() {
            // The parser reads ahead in a line, so it can meet its own, higher bound first.
            ErrorKind::RecursionLimitExceeded => too_deep(),
            _ => error.info(),
        };
        let position = position_of(error.marker());
        Self { position, cause }
    }
}

/// The documents of a text, read one at a time so that only one tree is in memory.
pub struct Documents<'t> {
    file: &'t Path,
    events: Parser<'t, StrInput<'t>>,
    anchors: HashMap<usize, (Node<'t>, Size)>,
    /// The lists and maps that have begun and not ended, outermost first.
    open: Vec<Collection<'t>>,
}

struct Collection<'t> {
    position: Position,
    anchor: usize,
    size: Size,
    children: Children<'t>,
}

enum Children<'t> {
    List(Vec<Node<'t>>),
    Map {
        entries: Vec<Entry<'t>>,
        /// A key whose value is still to come.
        key: Option<Node<'t>>,
    },
}

impl<'t> Documents<'t> {
    pub(super) fn of(file: &'t Path, text: &'t str) -> Self {
        Self {
            file,
            events: Parser::new_from_str(text),
            anchors: HashMap::default(),
            open: Vec::new(),
        }
    }

    /// The root of the next document that is not empty. Nothing can be read after an error.
    pub fn next(&mut self, budget: &mut Budget) -> Result<Option<Node<'t>>, PolicyError> {
        loop {
            match self.next_root(budget) {
                Ok(Some(root)) if matches!(root.value, Value::Null) => {}
                Ok(root) => return Ok(root),
                Err(error) => return Err(PolicyError::at(self.file, error.position, error.cause)),
            }
        }
    }

    fn next_root(&mut self, budget: &mut Budget) -> Result<Option<Node<'t>>, SyntaxError> {
        while let Some(parsed) = self.events.next() {
            let (event, span) = parsed?;
            let Some((node, size)) = self.take(event, position_of(&span.start), budget)? else {
                continue;
            };
            let Some(parent) = self.open.last_mut() else {
                self.anchors.clear();
                return Ok(Some(node));
            };
            parent.size.add_child(size);
            parent.children.push(node);
        }
        Ok(None)
    }

    /// Returns the node that the event completes, if it completes one.
    fn take(
        &mut self,
        event: Event<'t>,
        position: Position,
        budget: &mut Budget,
    ) -> Result<Option<(Node<'t>, Size)>, SyntaxError> {
        let located = |cause| SyntaxError { position, cause };
        match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                let size = Size::of_scalar(&value);
                budget.charge(size).map_err(located)?;
                if style.is_plain() {
                    self.refuse_no_break_space(&value).map_err(located)?;
                }
                let value = scalar(value, &style, tag.as_deref());
                Ok(Some(self.complete(position, value, size, anchor_id)))
            }
            Event::Alias { anchor_id, .. } => {
                let aliased = self.alias(anchor_id, position, budget).map_err(located)?;
                Ok(Some(aliased))
            }
            Event::SequenceStart { anchor_id, .. } => {
                let children = Children::List(Vec::new());
                self.begin(children, position, anchor_id, budget)
                    .map_err(located)?;
                Ok(None)
            }
            Event::MappingStart { anchor_id, .. } => {
                let children = Children::Map {
                    entries: Vec::new(),
                    key: None,
                };
                self.begin(children, position, anchor_id, budget)
                    .map_err(located)?;
                Ok(None)
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.end(),
            _ => Ok(None),
        }
    }

    fn begin(
        &mut self,
        children: Children<'t>,
        position: Position,
        anchor: usize,
        budget: &mut Budget,
    ) -> Result<(), String> {
        let size = Size::EMPTY_COLLECTION;
        self.check_depth(size)?;
        budget.charge(size)?;
        self.open.push(Collection {
            position,
            anchor,
            size,
            children,
        });
        Ok(())
    }

    fn end(&mut self) -> Result<Option<(Node<'t>, Size)>, SyntaxError> {
        let Some(ended) = self.open.pop() else {
            return Ok(None);
        };
        let value = match ended.children {
            Children::List(items) => Value::List(items.into()),
            Children::Map { entries, .. } => {
                refuse_duplicate_keys(&entries)?;
                Value::Map(merged(entries)?.into())
            }
        };
        let completed = self.complete(ended.position, value, ended.size, ended.anchor);
        Ok(Some(completed))
    }

    fn complete(
        &mut self,
        position: Position,
        value: Value<'t>,
        size: Size,
        anchor: usize,
    ) -> (Node<'t>, Size) {
        let node = Node { position, value };
        if anchor != NO_ANCHOR {
            self.anchors.insert(anchor, (node.clone(), size));
        }
        (node, size)
    }

    fn alias(
        &self,
        anchor: usize,
        position: Position,
        budget: &mut Budget,
    ) -> Result<(Node<'t>, Size), String> {
        // The parser refuses unknown anchors, so one that is missing here has not ended yet.
        let Some((target, size)) = self.anchors.get(&anchor) else {
            return Err("an alias cannot stand inside its own anchor".into());
        };
        self.check_depth(*size)?;
        budget.charge_alias(*size)?;
        let value = target.value.clone();
        Ok((Node { position, value }, *size))
    }

    /// Text that was copied from a web page often has these. They look like the spaces that give
    /// YAML its structure, but become part of a key or a value.
    fn refuse_no_break_space(&self, plain: &str) -> Result<(), String> {
        let parent = self.open.last().map(|parent| &parent.children);
        let is_key = matches!(parent, Some(Children::Map { key: None, .. }));
        let is_indented = is_key && plain.starts_with('\u{a0}');
        if is_indented || plain.starts_with("-\u{a0}") || plain.contains(":\u{a0}") {
            return Err("this has a no-break space (U+00A0); write an ordinary space".into());
        }
        Ok(())
    }

    fn check_depth(&self, child: Size) -> Result<(), String> {
        if self.open.len() + child.depth > MAX_DEPTH {
            return Err(too_deep());
        }
        Ok(())
    }
}

impl<'t> Children<'t> {
    fn push(&mut self, node: Node<'t>) {
        match self {
            Self::List(items) => items.push(node),
            Self::Map { entries, key } => match key.take() {
                Some(key) => entries.push((key, node)),
                None => *key = Some(node),
            },
        }
    }
}

fn too_deep() -> String {
    format!("lists and maps nest more than {MAX_DEPTH} deep")
}

fn position_of(marker: &Marker) -> Position {
    Position {
        line: u32::try_from(marker.line()).unwrap_or(u32::MAX),
        column: u32::try_from(marker.col() + 1).unwrap_or(u32::MAX),
    }
}

fn scalar<'t>(text: Cow<'t, str>, style: &ScalarStyle, tag: Option<&Tag>) -> Value<'t> {
    let is_plain = match tag {
        None => style.is_plain(),
        Some(tag) => match tag.core_suffix() {
            Some("null" | "bool" | "int" | "float") => true,
            Some("str") => false,
            _ if tag.original().starts_with("!!") => false,
            _ => return Value::ForeignTag(tag.original().into()),
        },
    };
    if !is_plain {
        Value::Text(text)
    } else if matches!(&*text, "" | "~" | "null" | "Null" | "NULL") {
        Value::Null
    } else {
        Value::Plain(text)
    }
}

fn refuse_duplicate_keys(entries: &[Entry]) -> Result<(), SyntaxError> {
    let mut seen = HashSet::default();
    for (key, _) in entries {
        if let Some(name) = key.as_str()
            && !seen.insert(name)
        {
            return Err(SyntaxError {
                position: key.position,
                cause: format!("duplicate entry with key `{name}`"),
            });
        }
    }
    Ok(())
}

/// Replaces a merge key by the entries of the maps that it names. A map's own keys win, and then
/// those of the first map named.
fn merged(mut entries: Vec<Entry>) -> Result<Vec<Entry>, SyntaxError> {
    let merge_index = entries
        .iter()
        .position(|(key, _)| key.as_str() == Some(MERGE_KEY));
    let Some(merge_index) = merge_index else {
        return Ok(entries);
    };
    let (_, merge_value) = entries.remove(merge_index);
    let sources = match &merge_value.value {
        Value::List(items) => &items[..],
        _ => std::slice::from_ref(&merge_value),
    };

    let mut seen: HashSet<_> = entries.iter().map(|(key, _)| key.as_str()).collect();
    let mut inherited = Vec::new();
    for source in sources {
        let Value::Map(source_entries) = &source.value else {
            return Err(SyntaxError {
                position: source.position,
                cause: format!("`{MERGE_KEY}` takes a map, or a list of maps"),
            });
        };
        for entry in source_entries.iter() {
            if seen.insert(entry.0.as_str()) {
                inherited.push(entry.clone());
            }
        }
    }
    drop(seen);
    entries.append(&mut inherited);
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Result<Vec<serde_json::Value>, PolicyError> {
        let mut documents = Documents::of(Path::new("file"), text);
        let mut budget = Budget::default();
        let mut values = Vec::new();
        while let Some(document) = documents.next(&mut budget)? {
            values.push(serde_json::Value::deserialize(&document).unwrap());
        }
        Ok(values)
    }

    /// Reads the trees only, since what a refused text stands for may not fit in memory.
    fn refusal(text: &str) -> PolicyError {
        let mut documents = Documents::of(Path::new("file"), text);
        let mut budget = Budget::default();
        loop {
            match documents.next(&mut budget) {
                Ok(document) => assert!(document.is_some(), "the text was accepted"),
                Err(error) => return error,
            }
        }
    }

    fn list_of(item: &str, count: usize) -> String {
        format!("[{}]", vec![item; count].join(","))
    }

    #[test]
    fn a_maps_own_keys_win_and_then_the_first_merged() {
        let text = "
            - &first { a: 1, b: 1 }
            - &second { <<: *first, b: 2, c: 2 }
            - { <<: [*second, *first, { d: 4 }], c: 3 }";
        assert_eq!(
            read(text).unwrap()[0][2],
            json!({ "a": 1, "b": 2, "c": 3, "d": 4 })
        );
    }

    #[test]
    fn scalars_keep_the_spelling_that_a_caller_would_send() {
        let text =
            "[5, -5, true, 1.5, ~, '5', !!str 1.10, !!int '7', +4930, 0x10, 007, True, 1_000]";
        let expected = json!([
            5, -5, true, 1.5, null, "5", "1.10", 7, "+4930", "0x10", "007", "True", "1_000"
        ]);
        assert_eq!(read(text).unwrap(), [expected]);
    }

    #[test]
    fn mistakes_have_their_line_and_column() {
        let cases = [
            ("a: 1\nb: 2\na: 3", 3, 1, "duplicate entry with key `a`"),
            ("a:\u{a0}1\nb: 2", 1, 1, "no-break space"),
            ("a:\n\u{a0}\u{a0}b: 2", 2, 1, "no-break space"),
            ("a:\n  <<: 5", 2, 7, "takes a map"),
            ("a: &a [1, *a]", 1, 11, "inside its own anchor"),
            ("a: &a 1\n---\nb: *a", 3, 4, "anchor"),
        ];
        for (text, line, column, cause) in cases {
            let error = refusal(text);
            assert_eq!(error.line, Some(line), "{text}");
            assert_eq!(error.column, Some(column), "{text}");
            assert!(error.cause.contains(cause), "{error:?}");
        }
    }

    #[test]
    fn aliases_cannot_stand_for_much_more_than_the_file() {
        let wide = format!("a: &a {}\nb: {}", list_of("x", 8000), list_of("*a", 8000));

        let mut doubling = String::from("- &a0 [x, x]\n");
        let mut merging = String::from("- &a0 { x: 1 }\n");
        for level in 1..64 {
            let below = level - 1;
            doubling += &format!("- &a{level} [*a{below}, *a{below}]\n");
            merging += &format!("- &a{level} {{ <<: [*a{below}, *a{below}] }}\n");
        }

        let one_document = format!("a: &a {}\nb: {}\n", list_of("x", 500), list_of("*a", 500));
        let many_documents = [&*one_document; 3].join("---\n");

        for text in [wide, doubling, merging, many_documents] {
            assert!(refusal(&text).cause.contains("aliases stand for more"));
        }

        let long_text = format!("a: &a {}\nb: {}", "x".repeat(9000), list_of("*a", 9000));
        assert!(refusal(&long_text).cause.contains("larger than 64 MiB"));
    }

    #[test]
    fn every_tenant_of_a_long_file_may_name_an_anchor() {
        let mut text = String::from("a: &a { plan: pro, time_zone: UTC, billing_day: 1 }\n");
        for number in 0..100_000 {
            text += &format!("t{number}: *a\n");
        }
        let mut documents = Documents::of(Path::new("file"), &text);
        let root = documents.next(&mut Budget::default()).unwrap().unwrap();
        let plan = root.get("t99999").unwrap().get("plan").unwrap();
        assert_eq!(plan.as_str(), Some("pro"));
    }

    #[test]
    fn nesting_is_bounded_however_it_is_written() {
        let nested =
            |inner: &str, depth| format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(read(&nested("x", MAX_DEPTH)).is_ok());

        let through_an_alias = format!("- &a {}\n- {}", nested("x", 100), nested("*a", 100));
        for text in [
            nested("x", MAX_DEPTH + 1),
            "- ".repeat(100_000),
            "{a: ".repeat(100_000),
            "[".repeat(100_000),
            through_an_alias,
        ] {
            let error = refusal(&text);
            assert!(error.cause.contains("nest more than 128"), "{error:?}");
        }
    }
}
