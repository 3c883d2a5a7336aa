//! Guesses which name was meant by one that is misspelt.

/// With more names than this, a list of them would bury the message.
const MAX_LISTED: usize = 40;

/// Comparing two names takes the product of their lengths, and no real name is longer.
const MAX_COMPARED: usize = 128;

/// The least Jaro-Winkler similarity at which a name is suggested.
const MIN_SIMILARITY: f64 = 0.8;

/// Says that a name is unknown, and suggests the most similar choice or else lists them all.
pub fn unknown<'a>(what: &str, name: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    let choices: Vec<&str> = choices.into_iter().collect();
    let typed: String = name.to_lowercase().chars().take(MAX_COMPARED).collect();
    let similarity = |choice: &str| strsim::jaro_winkler(&typed, &choice.to_lowercase());
    let nearest = choices
        .iter()
        .max_by(|a, b| similarity(a).total_cmp(&similarity(b)));
    let advice = match nearest {
        Some(nearest) if similarity(nearest) >= MIN_SIMILARITY => {
            format!("; did you mean `{nearest}`?")
        }
        Some(_) if choices.len() <= MAX_LISTED => format!("; expected `{}`", choices.join("`, `")),
        _ => String::new(),
    };
    format!("unknown {what} `{name}`{advice}")
}

/// The choice that a name is very likely a slip for. This is for places where any name is allowed,
/// so it is much stricter than [`unknown`].
pub fn near_miss<'a>(name: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if name.len() > MAX_COMPARED {
        return None;
    }
    let typed = simplified(name);
    choices
        .into_iter()
        .filter(|choice| *choice != name && choice.len() <= MAX_COMPARED)
        .find(|choice| is_slip(&typed, &simplified(choice)))
}

/// A name in lower case and without separators, so that `API-Key` is `api_key`.
fn simplified(name: &str) -> String {
    name.to_lowercase().replace(['-', '_', '.'], "")
}

fn is_slip(typed: &str, meant: &str) -> bool {
    let digits = |name: &str| name.replace(|c: char| !c.is_ascii_digit(), "");
    // `tier1` and `tier2` are two names, and so are short words such as `host` and `cost`.
    let is_other_number = digits(typed) != digits(meant);
    let is_other_word = meant.len() < 6 && typed.chars().next() != meant.chars().next();
    if is_other_number || is_other_word {
        return false;
    }
    let is_abbreviation = meant.starts_with(typed) && typed.len() * 4 >= meant.len() * 3;
    let max_edits = match meant.len() {
        0..3 => 0,
        3..8 => 1,
        _ => 2,
    };
    is_abbreviation || strsim::osa_distance(typed, meant) <= max_edits
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 6] = [
        "tenant",
        "cost",
        "api_key",
        "remote_address",
        "tier1",
        "account",
    ];

    #[test]
    fn slips_are_near_misses() {
        for (typed, meant) in [
            ("tenat", "tenant"),
            ("tennant", "tenant"),
            ("etnant", "tenant"),
            ("Tenant", "tenant"),
            ("tenants", "tenant"),
            ("apiKey", "api_key"),
            ("api-key", "api_key"),
            ("remote_adress", "remote_address"),
            ("remote_addr", "remote_address"),
        ] {
            assert_eq!(near_miss(typed, NAMES), Some(meant), "{typed}");
        }
    }

    #[test]
    fn other_words_are_not() {
        for typed in ["tenant", "host", "amount", "tier2", "api", "team", ""] {
            assert_eq!(near_miss(typed, NAMES), None, "{typed}");
        }
    }
}
