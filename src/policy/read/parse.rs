//! Builds the tree of each document from the YAML parser's events, and resolves aliases and merge
//! keys on the way.

use std::borrow::Cow;
use std::path::Path;

use foldhash::{HashMap, HashSet};
use granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use super::budget::{Budget, MAX_DEPTH, Size};
use super::error::PolicyError;
use super::node::{Entry, Node, Position, Value};
use super::syntax::{SyntaxError, is_odd_space, odd_space_cause, position_of, too_deep};

/// The parser's id for a node that has no anchor.
const NO_ANCHOR: usize = 0;

const MERGE_KEY: &str = "<<";

/// The documents of a text, read one at a time so that only one tree is in memory.
pub struct Documents<'t> {
    file: &'t Path,
    text: &'t str,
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
            text,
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
            let (event, span) = parsed.map_err(|error| SyntaxError::explain(&error, self.text))?;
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
                    self.refuse_odd_space(&value).map_err(located)?;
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

    /// Refuses an odd space that indents a key, or follows a `-` or a `:`.
    fn refuse_odd_space(&self, plain: &str) -> Result<(), String> {
        if plain.is_ascii() {
            return Ok(());
        }
        let parent = self.open.last().map(|parent| &parent.children);
        let is_key = matches!(parent, Some(Children::Map { key: None, .. }));
        for (index, character) in plain.char_indices() {
            let before = &plain[..index];
            let is_indentation = is_key && before.is_empty();
            let follows_indicator = before == "-" || before.ends_with(':');
            if is_odd_space(character) && (is_indentation || follows_indicator) {
                return Err(odd_space_cause(character));
            }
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

    const LINES: [&str; 9] = [
        "domain: api",
        "limits:",
        "  - name: a",
        "    rate: 5/s",
        "    reason: 'slow'",
        "    per: [tenant]",
        "    when:",
        "      tier: free",
        "  - name: b",
    ];

    /// The error for `LINES` with one of them replaced. A blank line comes before it.
    fn refusal_with(index: usize, line: &str, line_break: &str) -> PolicyError {
        let mut lines = LINES.to_vec();
        lines.splice(index..=index, ["", line]);
        refusal(&lines.join(line_break))
    }

    #[test]
    fn a_tab_that_indents_is_reported_where_it_is() {
        for (index, line) in LINES.iter().enumerate().skip(2) {
            for spaces in ["", "  ", "    "] {
                for line_break in ["\n", "\r\n", "\r"] {
                    let line = format!("{spaces}\t{}", line.trim_start());
                    let error = refusal_with(index, &line, line_break);
                    assert!(error.cause.starts_with("a tab indents"), "{line}: {error}");
                    assert_eq!(error.line, Some(index + 2), "{line}");
                    assert_eq!(error.column, Some(spaces.len() + 1), "{line}");
                }
            }
        }
        let json = refusal("{\n\t\"a\": \"b\"\n\t\"c\": 1\n}");
        assert!(!json.cause.contains("tab"), "{json}");
    }

    #[test]
    fn an_odd_space_is_named_in_its_line() {
        for (odd, code) in [("\u{a0}", "U+00A0"), ("\u{2003}", "U+2003")] {
            for (index, line) in LINES.iter().enumerate() {
                let changed = [
                    line.replace(": ", &format!(":{odd}")),
                    line.replace("- ", &format!("-{odd}")),
                    line.replace("  ", &odd.repeat(2)),
                ];
                for line in changed.iter().filter(|changed| changed != line) {
                    let error = refusal_with(index, line, "\n");
                    assert!(error.cause.contains(code), "{line}: {error}");
                    assert_eq!(error.line, Some(index + 2), "{line}");
                }
            }
        }
        let error = refusal(&LINES.join("\u{2028}"));
        assert!(error.cause.contains("line break (U+2028)"), "{error}");
    }

    #[test]
    fn text_that_needs_quotes_or_a_space_is_told_so() {
        for (text, advice) in [
            ("- { name: a, match: /v1/{id} }", "in quotes"),
            ("- { match: GET /v1/{*rest}, name: a }", "in quotes"),
            ("match: [/v1/{id}/x, /y]", "in quotes"),
            ("a: { regex: v[0-9]+ }", "in quotes"),
            ("a: { regex: [a-z]+ }", "in quotes"),
            ("regex: [a-z]+", "in quotes"),
            ("value: *", "in quotes"),
            ("value: *.example.com", "in quotes"),
            ("reason: slow: down", "in quotes"),
            ("name: a\nrate:5/s\nburst: 9", "a space after the colon"),
            ("a: 'b'# c", "a space before its `#`"),
        ] {
            let error = refusal(text);
            assert!(error.cause.contains(advice), "{text}: {error}");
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
