//! The stores, below any policy.

mod bounds;
mod equality;
mod model;

use weir::store::Key;

fn key(number: usize) -> Key {
    Key::from_digest(number as u128)
}
