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

      - alert: MilongaLogFull
        expr: max by (job) (milonga_space_fullness) >= 2
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: 'The log is full, and takes only what lets go of data.'
          description: '`milonga log streams` and `milonga object list` say what holds it. Trim, delete, or add drives.'

      - alert: MilongaLogNearlyFull
        expr: max by (job) (milonga_space_fullness) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The log is nearly full.'
          description: '`milonga log streams` and `milonga object list` say what holds it. See `milonga log retain`.'

      - record: job:milonga_space_available_bytes:min
        expr: min by (job) (milonga_space_available_bytes)

      # At the pace of the last hour. It has no value while the room is not shrinking.
      - record: job:milonga_space_until_full_seconds:deriv1h
        expr: job:milonga_space_available_bytes:min / (-deriv(job:milonga_space_available_bytes:min[1h]) > 0)

      - alert: MilongaLogFilling
        expr: job:milonga_space_until_full_seconds:deriv1h < 24 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'At this pace the log is full in {{ $value | humanizeDuration }}.'
          description: '`milonga log streams` and `milonga clients` say what is growing, and who writes.'

      - alert: MilongaDriveFilling
        expr: milonga_drive_fullest_shard_ratio > 0.85
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'A shard of {{ $labels.drive }} on {{ $labels.instance }} has under 15% free.'
          description: 'A drive is full once any shard is. Trim the log, or add drives.'

      # Streams that were trimmed away count too, until a shard is at seven eighths of its limit.
      - alert: MilongaStreamsNearLimit
        expr: milonga_drive_streams / milonga_drive_streams_limit > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.drive }} on {{ $labels.instance }} has over 90% of the streams that it can keep.'
          description: 'Trim away the streams, and delete the objects, that are no longer used.'

      - alert: MilongaKeeperStopped
        expr: milonga_sequencer_active == 1 unless on (job, instance) milonga_keeper_census_age_seconds < 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The keeper beside {{ $labels.instance }} has stopped, so no retention is enforced.'
          description: 'That sequencer''s log says why.'

      - alert: MilongaKeeperFailing
        expr: increase(milonga_keeper_failures_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'The keeper beside {{ $labels.instance }} keeps failing, so retention may be late.'
          description: 'That sequencer''s log says why.'

      - alert: MilongaConsumerFallingBehind
        expr: min_over_time(milonga_consumer_lag_entries[10m]) > max_over_time(milonga_consumer_lag_entries[10m] offset 30m) + 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'The consumer {{ $labels.consumer }} of {{ $labels.stream }} keeps falling behind.'
          description: 'Retention does not wait for it. Check that it runs, or delete it if it is no longer used.'

      - alert: MilongaLayoutNearLimit
        expr: max by (job) (milonga_cluster_layout_bytes / milonga_cluster_layout_limit_bytes) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The layout is over half its limit, at which failover stops.'
          description: '`milonga status` lists its ranges. Trimming the log drops old ones, and rebuilding lost copies merges them.'

      - alert: MilongaRebuildPaused
        expr: max by (job) (milonga_cluster_rebuild_paused) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Rebuilds are paused, so no lost copy is made again.'
          description: '`milonga status` says how to resume them.'

      - alert: MilongaRebuildShortOfRoom
        expr: max by (job) (milonga_cluster_rebuild_short_of_room) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'Lost copies cannot be made again, for want of room.'
          description: '`milonga status` says which ranges are weak. Trim the log, or add drives.'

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
