//! Isolation fails closed.
