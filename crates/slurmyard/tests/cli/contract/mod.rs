//! What every provider of elastic nodes must do, shown by the same scenarios on each.
//!
//! Each scenario runs on at least one provider in every test run, and on the rest with `scripts/test --slow`.

pub mod clouds;
mod healing;
mod scaling;
mod site;

/// A module of tests for each provider.
macro_rules! run_on {
    ($($provider:ident: $cloud:ident [$($scenario:ident),*];)*) => {$(
        mod $provider {
            use crate::contract::{clouds, scenarios};
            $(
                #[test]
                #[ignore = "needs root"]
                fn $scenario() {
                    scenarios::$scenario(&clouds::$cloud);
                }
            )*
        }
    )*};
}

mod scenarios {
    pub use super::healing::*;
    pub use super::scaling::*;
    pub use super::site::*;
}

run_on! {
    sandbox: SANDBOX [
        burst_nodes_come_through_shortages_and_go_when_idle,
        broken_nodes_are_replaced_and_an_operators_drain_is_left_alone,
        a_node_that_fails_to_start_gives_way_and_is_usable_later,
        a_preempted_job_is_requeued_once_with_notice_or_without,
        a_job_that_fails_because_its_node_hangs_runs_again
    ];
    gce: GCE [
        burst_nodes_come_through_shortages_and_go_when_idle,
        static_nodes_that_are_short_are_named_and_come_unaided,
        a_site_fills_its_own_nodes_first_and_sits_out_a_link_outage
    ];
    openstack: OPENSTACK [
        burst_nodes_come_through_shortages_and_go_when_idle
    ];
}

/// OpenStack preempts nothing, and a sandbox has no API to fail.
mod slow {
    run_on! {
        gce: GCE [
            broken_nodes_are_replaced_and_an_operators_drain_is_left_alone,
            a_node_that_fails_to_start_gives_way_and_is_usable_later,
            a_preempted_job_is_requeued_once_with_notice_or_without
        ];
        openstack: OPENSTACK [
            broken_nodes_are_replaced_and_an_operators_drain_is_left_alone,
            a_node_that_fails_to_start_gives_way_and_is_usable_later,
            static_nodes_that_are_short_are_named_and_come_unaided,
            a_site_fills_its_own_nodes_first_and_sits_out_a_link_outage
        ];
    }
}
