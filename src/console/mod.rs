//! Tables and plots for people to read, in a terminal or in a browser.
//!
//! `table` holds rows of cells and lays them out as text. `page` renders tables as HTML and wraps
//! them in a page, and `chart` draws a bar chart for one. `explanation` makes the tables of an
//! explained call, which both `weir explain` and the admin console show.

mod chart;
mod explanation;
mod page;
mod table;

pub use chart::{Bar, bar_chart};
pub use explanation::explanation;
pub use page::page;
pub use table::{Cell, Table};
