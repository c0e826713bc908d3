//! What all clouds share on the operator's side.
//!
//! A cloud implements [`Backend`] and [`login::HostAccess`], and [`Reconciler`] makes a
//! [`crate::Provider`] of the two. The other modules are the parts that a backend is built from: the
//! [`steps`] of a plan and their runner, [`http`] requests with [`retry`] and one [`error`] type,
//! ownership [`labels`], and the [`disks`] and [`facts`] of hosts.

mod backend;
pub mod disks;
pub mod error;
pub mod facts;
pub mod http;
pub mod labels;
pub mod login;
pub mod operator;
mod reconciler;
pub mod reply;
pub mod retry;
pub mod steps;

pub use backend::{Backend, HostVm};
pub use host::parallel::locked;
pub use reconciler::Reconciler;

const MAX_THREADS: usize = 16;

/// Like `parallel::map`, on only a few threads.
pub fn map_bounded<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let shares = items.chunks(items.len().div_ceil(MAX_THREADS).max(1));
    let done = host::parallel::map(shares, |share| Vec::from_iter(share.iter().map(&work)));
    done.into_iter().flatten().collect()
}
