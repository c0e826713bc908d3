//! The daemon under damage, and power states.
