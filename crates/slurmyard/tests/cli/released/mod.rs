//! What the first release stored opens whole.
