//! Fails each remote step of a command in turn.
