//! A damaged state is survived, and reported truly.
