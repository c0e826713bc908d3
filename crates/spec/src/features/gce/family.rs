//! What GCE's machine families support. A family that is not listed here is assumed to support everything.

/// The `n2` of `n2-standard-4`.
pub fn of(machine_type: &str) -> &str {
    match machine_type.split('-').next() {
        Some("custom") => "n1",
        first => first.unwrap_or_default(),
    }
}

fn is_among(machine_type: &str, families: &str) -> bool {
    families.split(' ').any(|family| family == of(machine_type))
}

pub fn is_arm(machine_type: &str) -> bool {
    is_among(machine_type, "t2a c4a n4a a4x")
}

pub fn needs_hyperdisk(machine_type: &str) -> bool {
    is_among(machine_type, "n4 n4a n4d c4 c4a c4d h4d m4 x4 a4 a4x g4")
}

pub fn comes_with_gpus(machine_type: &str) -> bool {
    is_among(machine_type, "a2 a3 a4 a4x g2 g4")
}

/// Whether each vCPU is a whole core.
pub fn has_whole_cores(machine_type: &str) -> bool {
    is_arm(machine_type) || is_among(machine_type, "t2d h3 h4d")
}

/// Whether the VM is stopped for host maintenance, instead of being live-migrated.
pub fn cannot_migrate(machine_type: &str) -> bool {
    comes_with_gpus(machine_type)
        || is_among(machine_type, "h3 h4d x4")
        || machine_type.ends_with("-metal")
}

/// Flex-start needs a VM that can be stopped for maintenance, and an E2 VM can only be live-migrated.
pub(super) fn cannot_be_queued(machine_type: &str) -> bool {
    is_among(machine_type, "e2")
}

pub(super) fn cannot_be_compact(machine_type: &str) -> bool {
    is_among(machine_type, "e2 n1 t2a t2d f1 g1")
}

pub(super) fn cannot_have_local_ssds(machine_type: &str) -> bool {
    is_among(machine_type, "e2 t2a t2d n4 n4a n4d h3 f1 g1")
}

pub(super) fn cannot_have_gpus(machine_type: &str) -> bool {
    let families = "e2 n2 n2d n4 n4a n4d t2a t2d c2 c2d c3 c3d c4 c4a c4d h3 h4d m1 m2 m3 m4 f1 g1";
    is_among(machine_type, families)
}
