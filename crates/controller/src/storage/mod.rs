//! The daemon's files, any one of which may be damaged, missing or on a full disk.

mod database;
mod document;
mod folders;
pub mod settings;
mod spare;

pub use self::database::{Damaged, Database, Schema};
pub use self::document::Document;
pub use self::folders::Folders;
pub use self::spare::Spare;
