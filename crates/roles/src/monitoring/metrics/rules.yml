groups:
  - name: slurm
    rules:
      - alert: SlurmctldDown
        expr: max(slurmyard_slurm_up{daemon="slurmctld"}) == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "slurmctld does not answer." }
      - alert: SlurmdbdDown
        expr: max(slurmyard_slurm_up{daemon="slurmdbd"}) == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "slurmdbd does not answer." }
      - alert: BackupControllerInCharge
        expr: slurmyard_daemon_in_charge{place="backup"} == 1
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "The backup controller, {{ $labels.instance }}, is in charge." }
      - alert: NodeDown
        expr: max by (node) (slurmyard_node_state{state="down"})
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.node }} is down or does not answer." }
      - alert: NodeDrained
        expr: max by (node) (slurmyard_node_state{state="drained"})
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.node }} is drained." }
      - alert: Stockout
        expr: max by (nodeset, zone, machine_type) (max_over_time(slurmyard_fleet_shortage[10m]))
        labels: { severity: warning }
        annotations: { summary: "The cloud has no {{ $labels.machine_type }} in {{ $labels.zone }} for the nodeset {{ $labels.nodeset }}." }
      - alert: FleetProblem
        expr: max(slurmyard_fleet_problems) > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "The fleet has a problem, which `slurmyard status` shows." }
      - alert: TenantsMixed
        expr: max by (node) (max_over_time(slurmyard_node_mixed_tenants[10m]))
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.node }} has held more than one tenant at once." }
      - alert: BackupFailed
        expr: node_systemd_unit_state{name="slurmyard-backup.service", state="failed"} == 1
        labels: { severity: critical }
        annotations: { summary: "The last backup on {{ $labels.node }} failed." }
      - alert: ServiceFailed
        expr: node_systemd_unit_state{name!="slurmyard-backup.service", state="failed"} == 1
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.name }} has failed on {{ $labels.node }}." }
  - name: monitoring
    rules:
      - alert: DaemonDown
        expr: up{job="daemon"} == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "slurmyard's daemon on {{ $labels.instance }} does not answer, so nothing watches Slurm." }
      - alert: ExporterDown
        expr: up{job!="daemon"} == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The {{ $labels.job }} exporter on {{ $labels.instance }} does not answer." }
      - alert: JobsUnmeasured
        expr: slurmyard_agent_unknown_cgroups > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The agent on {{ $labels.node }} can't tell which job a cgroup is; its log names it." }
      - alert: AlertsUndelivered
        expr: sum by (integration) (increase(alertmanager_notifications_failed_total[15m])) > 0
        labels: { severity: warning }
        annotations: { summary: "Alerts could not be sent by {{ $labels.integration }}." }
  - name: machines
    rules:
      - alert: DiskFull
        expr: >-
          node_filesystem_avail_bytes{fstype!~"tmpfs|ramfs|squashfs|iso9660"} / node_filesystem_size_bytes < 0.1
          and on (node, mountpoint) node_filesystem_readonly == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.mountpoint }} on {{ $labels.node }} has under 10% of its space left." }
      - alert: InodesFull
        expr: >-
          node_filesystem_files_free{fstype!~"tmpfs|ramfs|squashfs|iso9660"} / node_filesystem_files < 0.1
          and on (node, mountpoint) node_filesystem_readonly == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.mountpoint }} on {{ $labels.node }} has under 10% of its inodes left." }
      - alert: RaidDiskFailed
        expr: node_md_disks{state="failed"} > 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "A disk of {{ $labels.device }} on {{ $labels.node }} has failed." }
      - alert: MemoryLow
        expr: node_memory_MemAvailable_bytes / node_memory_MemTotal_bytes < 0.1 unless on (node) up{job="agent"}
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.node }} has under 10% of its memory left." }
      - alert: MemoryErrors
        expr: sum by (node) (node_edac_uncorrectable_errors_total) > 0
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.node }} has had memory errors that could not be corrected." }
      - alert: MemoryErrorsCorrected
        expr: sum by (node) (increase(node_edac_correctable_errors_total[1h])) > 10
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.node }} has corrected more than 10 memory errors in an hour." }
      - alert: ClockSkew
        expr: abs(node_timex_offset_seconds) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "The clock of {{ $labels.node }} is off by more than 50 ms." }
      - alert: ClockUnsynchronised
        expr: node_timex_sync_status == 0 and node_timex_maxerror_seconds >= 16
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Nothing sets the clock of {{ $labels.node }}." }
