//! Usage as CSV that a spreadsheet shows as it was written.

use std::io;

use super::export::Row;

pub const TITLES: &str = "tenant,plan,limit,route,start,end,quota,used,overage\n";

pub fn lines(rows: &[Row]) -> io::Result<Vec<u8>> {
    let mut sheet = csv::Writer::from_writer(Vec::new());
    for Row {
        tenant,
        plan,
        limit,
        route,
        quota,
        period,
    } in rows
    {
        let names = [Some(tenant), plan.as_ref(), Some(limit), route.as_ref()]
            .map(|name| name.map(|name| text(name)));
        sheet.serialize((
            names,
            period.start,
            period.end,
            quota,
            period.used,
            period.overage,
        ))?;
    }
    sheet.into_inner().map_err(|error| error.into_error())
}

/// An apostrophe keeps a spreadsheet from running a name as a formula, or from turning it into a
/// number or a date.
fn text(name: &str) -> String {
    const MONTHS: [&str; 12] = [
        "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
    ];
    let lower = name.to_lowercase();
    let is_date = MONTHS.iter().any(|month| lower.starts_with(month))
        && lower.ends_with(|last: char| last.is_ascii_digit());
    let is_plain = name.starts_with(char::is_alphabetic)
        || (name.contains('-') && uuid::Uuid::try_parse(name).is_ok());
    let is_converted = !is_plain || is_date || matches!(&*lower, "true" | "false");
    // Where the list separator is `;`, a cell could start in the middle of the name.
    let name = [";", "\t", "\n", "\r"]
        .into_iter()
        .fold(name.to_owned(), |name, cut| {
            name.replace(cut, &format!("{cut}'"))
        });
    if is_converted {
        format!("'{name}")
    } else {
        name
    }
}
