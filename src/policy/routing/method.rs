//! Tells an HTTP method from a slip of the pen.

use crate::policy::attribute::AttributeType;
use crate::policy::read::near_miss;

const COMMON: [&str; 7] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];

/// The rest of IANA's registry, and the methods of caches and of UPnP.
const RARE: &str = "ACL BAN BASELINE-CONTROL BIND CHECKIN CHECKOUT CONNECT COPY LABEL LINK LIST \
    LOCK M-SEARCH MERGE MKACTIVITY MKCALENDAR MKCOL MKREDIRECTREF MKWORKSPACE MOVE NOTIFY \
    ORDERPATCH PRI PROPFIND PROPPATCH PURGE QUERY REBIND REPORT SEARCH SUBSCRIBE TRACE UNBIND \
    UNCHECKOUT UNLINK UNLOCK UNSUBSCRIBE UPDATE UPDATEREDIRECTREF VERSION-CONTROL";

/// Reads a method in a policy, and gives it as calls have it after normalising. A service may
/// invent methods, so only a word that was clearly meant as something else is refused.
pub fn parse(written: &str) -> Result<Vec<u8>, String> {
    let word = written.trim().to_ascii_uppercase();
    let is_word = word
        .bytes()
        .all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
    if !is_word {
        return Err(format!(
            "`{written}` is not a method; for several write `[GET, POST]`"
        ));
    }
    if word == "ANY" || word == "ALL" {
        return Err(format!(
            "no call has the method `{written}`; for every method, leave it out"
        ));
    }
    if !is_standard(&word) {
        let abbreviated = COMMON.into_iter().find(|method| method.starts_with(&word));
        if let Some(meant) = abbreviated.or_else(|| near_miss(&word, COMMON)) {
            return Err(format!(
                "unknown method `{written}`; did you mean `{meant}`?"
            ));
        }
    }
    Ok(AttributeType::Method
        .normalise(word.as_bytes())
        .into_owned())
}

/// Whether a word in upper case is a method that is in public use.
pub fn is_standard(word: &str) -> bool {
    COMMON.contains(&word) || RARE.split(' ').any(|method| method == word)
}
