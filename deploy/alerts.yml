# Each cluster is one job, whose name starts with "milonga".
groups:
  - name: milonga
    rules:
      - alert: MilongaNotWritable
        expr: max by (job) (milonga_cluster_writable) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: 'The log takes no appends.'
          description: '`milonga status` says why.'

      - alert: MilongaNoSequencer
        expr: count by (job) (up{job=~"milonga.*"}) unless count by (job) (milonga_cluster_writable)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'No sequencer gives metrics.'
          description: 'Start one. Without one there are no appends and no failover.'

      - alert: MilongaLayoutStoreDown
        expr: max by (job) (milonga_layout_store_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'The layout store is down, full or the wrong one, so nothing can fail over.'
          description: '`milonga status` says which.'

      - alert: MilongaEtcdCertificateExpiring
        expr: milonga_etcd_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: 'A certificate that {{ $labels.instance }} needs for etcd ends within 30 days.'
          description: '`milonga status` says whose. Nothing can fail over after its end.'

      - alert: MilongaCopiesMissing
        expr: max by (job) (milonga_cluster_replicated) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'Some entries have too few copies, or copies that are damaged or differ.'
          description: '`milonga status` says which. Bring the node back, add a drive, or run `milonga scrub`.'

      - alert: MilongaServerDown
        expr: max by (job, member) (milonga_cluster_member_up) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.member }} answers no sequencer.'
          description: 'Start it, or take it out with `milonga cluster remove`.'

      - alert: MilongaScrapeFailing
        expr: up{job=~"milonga.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} gives no metrics.'
          description: 'Check the server, and the certificate that Prometheus shows.'

      - alert: MilongaUnhealthy
        expr: milonga_healthy == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} fails its health check.'
          description: 'Its /health says why.'

      - alert: MilongaDriveDown
        expr: min by (job, member, drive) (milonga_cluster_drive_down) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.drive }} on {{ $labels.member }} is out of service.'
          description: 'Read the node''s log, and see `milonga cluster replace`.'

      - alert: MilongaDriveFilling
        expr: milonga_drive_free_bytes / milonga_drive_capacity_bytes < 0.15
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.drive }} on {{ $labels.instance }} has under 15% free.'
          description: 'Trim the log, or add drives.'

      - alert: MilongaDriveCorrupting
        expr: increase(milonga_drive_corruptions_total[1h]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.drive }} on {{ $labels.instance }} returned damaged data.'
          description: 'Run `milonga scrub`, and replace the drive if it goes on.'

      - alert: MilongaEpochChurn
        expr: max by (job) (delta(milonga_cluster_epoch[10m])) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Epochs keep changing.'
          description: 'A sequencer''s log says why each began.'

      - alert: MilongaSlowWrites
        expr: histogram_quantile(0.99, rate(milonga_request_duration_seconds_bucket{kind="write"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'One write in 100 on {{ $labels.instance }} takes over 50 ms.'
          description: 'Run `milonga doctor` there.'

      - alert: MilongaCertificateExpiring
        expr: milonga_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: 'The certificate of {{ $labels.instance }} ends within 30 days.'
          description: 'Make a new folder with `milonga certs issue`, and copy its files over the old ones.'

      - alert: MilongaCredentialsUnusable
        expr: milonga_credentials_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot use some of its folder of credentials.'
          description: 'Its log names the file. Put it right before the server restarts.'

      - alert: MilongaLogLinesDropped
        expr: increase(milonga_log_lines_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} is dropping lines of its log.'
          description: 'Check what reads its standard error.'
