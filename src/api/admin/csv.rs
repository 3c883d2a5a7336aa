//! Keeps a name in a CSV file as text when a spreadsheet opens it.

const MONTHS: [&str; 12] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];
/// A spreadsheet may start a new cell after one of these, depending on its regional settings.
const SEPARATORS: [char; 4] = [';', '\t', '\n', '\r'];

/// Puts an apostrophe wherever a spreadsheet could otherwise run a formula, or see a number, a date
/// or a boolean.
pub(super) fn text_cell(name: &str) -> String {
    let mut cell = String::new();
    if !stays_text(name) {
        cell.push('\'');
    }
    for character in name.chars() {
        cell.push(character);
        if SEPARATORS.contains(&character) {
            cell.push('\'');
        }
    }
    cell
}

fn stays_text(name: &str) -> bool {
    let lower_case = name.to_lowercase();
    let is_word = name.starts_with(char::is_alphabetic);
    let is_uuid = name.contains('-') && uuid::Uuid::try_parse(name).is_ok();
    let is_date = MONTHS.iter().any(|month| lower_case.starts_with(month))
        && name.ends_with(|last: char| last.is_ascii_digit());
    let is_boolean = matches!(&*lower_case, "true" | "false");
    (is_word || is_uuid) && !is_date && !is_boolean
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_name_is_left_alone() {
        for name in ["acme", "Marble", "123e4567-e89b-12d3-a456-426614174000"] {
            assert_eq!(text_cell(name), name);
        }
    }

    #[test]
    fn what_a_spreadsheet_would_convert_gets_an_apostrophe() {
        for name in ["=1+1", "+49", "007", "1e5", "Mar-3", "TRUE"] {
            assert_eq!(text_cell(name), format!("'{name}"));
        }
        assert_eq!(text_cell("a;=1\t=2"), "a;'=1\t'=2");
    }
}
