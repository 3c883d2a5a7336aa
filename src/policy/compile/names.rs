//! What the names of domains, routes, limits and plans may be.

const MAX_NAME_BYTES: usize = 128;

/// These names go into headers and metric labels as they are, so they need no escaping there.
pub fn checked_name(text: &str) -> Result<String, String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:/".contains(&byte);
    if text.is_empty() || text.len() > MAX_NAME_BYTES || !text.bytes().all(is_plain) {
        return Err(format!(
            "`{text}` is not a name of 1 to {MAX_NAME_BYTES} letters, digits and `-_.:/`"
        ));
    }
    Ok(text.to_owned())
}
