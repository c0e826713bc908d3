//! Off the main path: mistakes, damage and unlucky timing lose no job, home or usage.

mod consent;
mod damage;
mod defaults;
mod fleet;
mod guards;
mod jobs;
mod people;
