//! Ids, homes and usage survive edits.
