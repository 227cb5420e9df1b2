//! The sources behind the counter catalogue.

pub mod ibs;
pub mod sensors;
pub mod threads;
