rule_files: [../../../../deploy/alerts.yml]

tests:
  - name: a sound cluster raises nothing
    interval: 1m
    input_series:
      - series: 'milonga_cluster_writable{job="milonga",instance="a"}'
        values: 1x40
      - series: 'milonga_cluster_replicated{job="milonga",instance="a"}'
        values: 1x40
      - series: 'milonga_layout_store_up{job="milonga",instance="a"}'
        values: 1x40
      - series: 'milonga_cluster_member_up{job="milonga",instance="a",member="b"}'
        values: 1x40
      - series: 'up{job="milonga",instance="a"}'
        values: 1x40
      - series: 'milonga_healthy{job="milonga",instance="a"}'
        values: 1x40
      - series: 'milonga_cluster_drive_down{job="milonga",instance="a",member="b",drive="d"}'
        values: 0x40
      - series: 'milonga_drive_free_bytes{job="milonga",instance="a",drive="d"}'
        values: 16x40
      - series: 'milonga_drive_capacity_bytes{job="milonga",instance="a",drive="d"}'
        values: 100x40
      - series: 'milonga_drive_corruptions_total{job="milonga",instance="a",drive="d"}'
        values: 3x40
      - series: 'milonga_cluster_epoch{job="milonga",instance="a"}'
        values: 0+1x40
      - series: 'milonga_request_duration_seconds_bucket{job="milonga",instance="a",kind="write",le="0.01"}'
        values: 0+100x40
      - series: 'milonga_request_duration_seconds_bucket{job="milonga",instance="a",kind="write",le="1"}'
        values: 0+100x40
      - series: 'milonga_request_duration_seconds_bucket{job="milonga",instance="a",kind="write",le="+Inf"}'
        values: 0+100x40
      - series: 'milonga_certificate_expiry_timestamp_seconds{job="milonga",instance="a"}'
        values: 9000000x40
      - series: 'milonga_etcd_certificate_expiry_timestamp_seconds{job="milonga",instance="a"}'
        values: 9000000x40
      - series: 'milonga_credentials_ok{job="milonga",instance="a"}'
        values: 1x40
      - series: 'milonga_log_lines_dropped_total{job="milonga",instance="a"}'
        values: 5x40
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"}) or vector(0)
        eval_time: 30m
        exp_samples: [{value: 0}]

  - name: every trouble raises its alert
    interval: 1m
    input_series:
      - series: 'milonga_cluster_writable{job="milonga",instance="a"}'
        values: 0x40
      - series: 'milonga_cluster_replicated{job="milonga",instance="a"}'
        values: 0x40
      - series: 'milonga_layout_store_up{job="milonga",instance="a"}'
        values: 0x40
      - series: 'milonga_cluster_member_up{job="milonga",instance="a",member="b"}'
        values: 0x40
      - series: 'up{job="milonga",instance="a"}'
        values: 0x40
      - series: 'milonga_healthy{job="milonga",instance="a"}'
        values: 0x40
      - series: 'milonga_cluster_drive_down{job="milonga",instance="a",member="b",drive="d"}'
        values: 1x40
      - series: 'milonga_drive_free_bytes{job="milonga",instance="a",drive="d"}'
        values: 14x40
      - series: 'milonga_drive_capacity_bytes{job="milonga",instance="a",drive="d"}'
        values: 100x40
      - series: 'milonga_drive_corruptions_total{job="milonga",instance="a",drive="d"}'
        values: 0+1x40
      - series: 'milonga_cluster_epoch{job="milonga",instance="a"}'
        values: 0+4x40
      - series: 'milonga_request_duration_seconds_bucket{job="milonga",instance="a",kind="write",le="0.01"}'
        values: 0+90x40
      - series: 'milonga_request_duration_seconds_bucket{job="milonga",instance="a",kind="write",le="1"}'
        values: 0+100x40
      - series: 'milonga_request_duration_seconds_bucket{job="milonga",instance="a",kind="write",le="+Inf"}'
        values: 0+100x40
      - series: 'milonga_certificate_expiry_timestamp_seconds{job="milonga",instance="a"}'
        values: 90000x40
      - series: 'milonga_etcd_certificate_expiry_timestamp_seconds{job="milonga",instance="a"}'
        values: 90000x40
      - series: 'milonga_credentials_ok{job="milonga",instance="a"}'
        values: 0x40
      - series: 'milonga_log_lines_dropped_total{job="milonga",instance="a"}'
        values: 0+5x40
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"}) or vector(0)
        eval_time: 30m
        exp_samples: [{value: 15}]

  - name: a cluster with no sequencer raises the one that is left
    interval: 1m
    input_series:
      - series: 'up{job="milonga",instance="a"}'
        values: 1x40
      - series: 'milonga_cluster_writable{job="milonga-other",instance="b"}'
        values: 1x40
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"}) or vector(0)
        eval_time: 30m
        exp_samples: [{value: 1}]
