//! Usage as CSV that a spreadsheet shows as it was written.

use std::io;

use super::usage::Row;

pub const TITLES: &str = "tenant,plan,limit,route,start,end,quota,used,overage\n";

pub fn lines(rows: &[Row]) -> io::Result<Vec<u8>> {
    let mut sheet = csv::Writer::from_writer(Vec::new());
    for Row { tenant, plan, limit, route, quota, period } in rows {
        let names = [Some(tenant), plan.as_ref(), Some(limit), route.as_ref()]
            .map(|name| name.map(|name| text(name)));
        sheet.serialize((names, period.start, period.end, quota, period.used, period.overage))?;
    }
    sheet.into_inner().map_err(|error| error.into_error())
}

/// An apostrophe keeps a spreadsheet from running a name as a formula, or from turning it into a
/// number or a date.
fn text(name: &str) -> String {
    let starts_as_formula = name.starts_with(|first: char| !first.is_alphanumeric());
    let looks_numeric = name.chars().all(|c| c.is_ascii_digit() || "eE+-.,:/% ".contains(c))
        && name.starts_with(|c: char| c.is_ascii_digit());
    // Where the list separator is `;`, a cell could start in the middle of the name.
    let name = [";", "\t", "\n", "\r"]
        .into_iter()
        .fold(name.to_owned(), |name, cut| name.replace(cut, &format!("{cut}'")));
    if starts_as_formula || looks_numeric { format!("'{name}") } else { name }
}
