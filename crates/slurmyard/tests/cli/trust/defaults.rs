//! Defaults that are safe for jobs.
