//! A catalog and a connection on their own, with no socket and a clock that only the test moves.

mod catalog;
mod connection;
mod declarations;
