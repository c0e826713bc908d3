//! A loss is planned, shown and agreed to.
