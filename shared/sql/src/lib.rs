//! Database destinations: the engine's `Databases` port, for PostgreSQL, MySQL and SQLite.
//!
//! The engine decides what a load is. This crate carries it out, in the same way for all three:
//!
//! - `layout` reads what the site's tables look like, and says how to create what they lack.
//! - `stage` fills tables of feedflip's own, whose columns have the same types as the site's. So
//!   the server judges each value before the site's tables are touched.
//! - `merge` has the statements that take the stage into the site's tables. `apply` runs them, and
//!   `compare` only says what they would do.
//!
//! Where the databases differ, `dialect` has the words and `driver` the connection. Values are
//! always parameters, and names are always quoted.
//!
//! This crate is internal to feedflip, whose interface is its commands, routes and files.

mod apply;
mod capacity;
mod compare;
mod connect;
mod database;
mod dialect;
mod driver;
mod layout;
mod merge;
mod session;
mod stage;

pub use self::connect::SqlDatabases;
