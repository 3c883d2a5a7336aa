//! Finds values that are probably not what their author meant to write. A caller could send any of
//! them, so they get a warning and no error. This reads the document, which has them as they were
//! spelt.

use crate::policy::read::{Node, Problem, Value};

/// Finding a warning's line takes a search, and a generated file can repeat a slip in every entry.
const MAX_WARNINGS: usize = 20;

const CURLY_QUOTES: [char; 8] = ['“', '”', '„', '‘', '’', '‚', '«', '»'];

pub fn find(document: &Node) -> Vec<Problem> {
    let mut warnings = Vec::new();
    for key in ["exempt", "priorities"] {
        warnings.extend(under_key(document, key));
    }
    warnings.extend(in_items(document, "limits", &["when", "unless", "outcome"]));
    warnings.extend(in_items(document, "api_keys", &["tenant"]));
    warnings.extend(in_tenant_names(document));
    warnings.truncate(MAX_WARNINGS);
    warnings
}

/// Looks under some keys of each item of a list.
fn in_items(document: &Node, list: &str, keys: &[&str]) -> Vec<Problem> {
    let items = document.get(list).and_then(|node| node.items().ok());
    let mut warnings = Vec::new();
    for (index, item) in items.unwrap_or_default().iter().enumerate() {
        for warning in keys.iter().flat_map(|key| under_key(item, key)) {
            warnings.push(warning.at(index).at(list));
        }
    }
    warnings
}

fn in_tenant_names(document: &Node) -> Vec<Problem> {
    let entries = document.get("tenants").and_then(|node| node.entries().ok());
    let mut warnings = Vec::new();
    for (key, _) in entries.unwrap_or_default() {
        let name = key.as_str().unwrap_or_default();
        if let Some(cause) = slip(name, "tenants") {
            warnings.push(Problem::new(cause).at(name).at("tenants"));
        }
    }
    warnings
}

fn under_key(map: &Node, key: &str) -> Vec<Problem> {
    let warnings = map.get(key).map(|value| in_value(value, key));
    let warnings = warnings.into_iter().flatten();
    warnings.map(|warning| warning.at(key)).collect()
}

/// `key` is the nearest key above the value.
fn in_value(value: &Node, key: &str) -> Vec<Problem> {
    let mut warnings = Vec::new();
    match &value.value {
        Value::Plain(text) | Value::Text(text) => {
            warnings.extend(slip(text, key).map(Problem::new));
        }
        Value::List(items) => {
            for (index, item) in items.iter().enumerate() {
                let found = in_value(item, key).into_iter();
                warnings.extend(found.map(|warning| warning.at(index)));
            }
        }
        Value::Map(entries) => {
            for (key, value) in entries.iter() {
                let key = key.as_str().unwrap_or_default();
                let found = in_value(value, key).into_iter();
                warnings.extend(found.map(|warning| warning.at(key)));
            }
        }
        Value::Null | Value::ForeignTag(_) => {}
    }
    warnings
}

fn slip(text: &str, key: &str) -> Option<String> {
    if text.starts_with(CURLY_QUOTES) {
        let bare = text.trim_matches(CURLY_QUOTES);
        return Some(format!(
            "the curly quotes of `{text}` are part of the value; write `'{bare}'`"
        ));
    }
    if key == "regex" || !text.contains([',', '|']) {
        return None;
    }
    // Text such as `Acme Tools, Inc.` or a user agent has commas too, but not only between words.
    let is_word = |part: &&str| {
        part.chars()
            .all(|c| c.is_alphanumeric() || "_-.:/@".contains(c))
    };
    let parts = text.split([',', '|']).map(str::trim);
    let parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
    if parts.is_empty() || !parts.iter().all(is_word) {
        return None;
    }
    let advice = match key {
        "tenants" => "give each tenant an entry".to_owned(),
        _ => format!("for several write `[{}]`", parts.join(", ")),
    };
    Some(format!("`{text}` is one value, not a list; {advice}"))
}
