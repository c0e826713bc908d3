//! What an administrator has set with `scontrol`, and that a reconfigure would make Slurm forget.
