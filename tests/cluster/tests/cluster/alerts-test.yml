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
      - series: 'milonga_drive_fullest_shard_ratio{job="milonga",instance="a",drive="d"}'
        values: 0.85x40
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
      - series: 'milonga_drive_fullest_shard_ratio{job="milonga",instance="a",drive="d"}'
        values: 0.86x40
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

  - name: a log with days of room, and a consumer whose lag is large and steady, raise nothing
    interval: 1m
    input_series:
      - series: 'milonga_space_fullness{job="milonga",instance="a"}'
        values: 0x70
      - series: 'milonga_space_available_bytes{job="milonga",instance="a"}'
        values: 100000-10x70
      - series: 'milonga_drive_streams{job="milonga",instance="a",drive="d"}'
        values: 90x70
      - series: 'milonga_drive_streams_limit{job="milonga",instance="a",drive="d"}'
        values: 100x70
      - series: 'milonga_sequencer_active{job="milonga",instance="a"}'
        values: 1x70
      - series: 'milonga_sequencer_active{job="milonga",instance="standby"}'
        values: 0x70
      - series: 'milonga_keeper_census_age_seconds{job="milonga",instance="a"}'
        values: 9x70
      - series: 'milonga_consumer_lag_entries{job="milonga",instance="a",stream="s",consumer="c"}'
        values: 50000x70
      - series: 'milonga_cluster_layout_bytes{job="milonga",instance="a"}'
        values: 50x70
      - series: 'milonga_keeper_failures_total{job="milonga",instance="a"}'
        values: 0x60 1x9
      - series: 'milonga_cluster_layout_limit_bytes{job="milonga",instance="a"}'
        values: 100x70
      - series: 'milonga_cluster_rebuild_paused{job="milonga",instance="a"}'
        values: 0x70
      - series: 'milonga_cluster_rebuild_short_of_room{job="milonga",instance="a"}'
        values: 0x70
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples: []

  - name: every trouble with space raises its alert
    interval: 1m
    input_series:
      - series: 'milonga_space_fullness{job="milonga",instance="a"}'
        values: 1x70
      - series: 'milonga_space_available_bytes{job="milonga",instance="a"}'
        values: 6000-60x70
      - series: 'milonga_drive_streams{job="milonga",instance="a",drive="d"}'
        values: 91x70
      - series: 'milonga_drive_streams_limit{job="milonga",instance="a",drive="d"}'
        values: 100x70
      - series: 'milonga_sequencer_active{job="milonga",instance="a"}'
        values: 1x70
      - series: 'milonga_sequencer_active{job="milonga",instance="standby"}'
        values: 0x70
      - series: 'milonga_keeper_census_age_seconds{job="milonga",instance="a"}'
        values: 0+60x70
      - series: 'milonga_consumer_lag_entries{job="milonga",instance="a",stream="s",consumer="c"}'
        values: 0+100x70
      - series: 'milonga_cluster_layout_bytes{job="milonga",instance="a"}'
        values: 51x70
      - series: 'milonga_keeper_failures_total{job="milonga",instance="a"}'
        values: 0+1x70
      - series: 'milonga_cluster_layout_limit_bytes{job="milonga",instance="a"}'
        values: 100x70
      - series: 'milonga_cluster_rebuild_paused{job="milonga",instance="a"}'
        values: 1x70
      - series: 'milonga_cluster_rebuild_short_of_room{job="milonga",instance="a"}'
        values: 1x70
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="MilongaLogNearlyFull"}', value: 1}
          - {labels: '{alertname="MilongaLogFilling"}', value: 1}
          - {labels: '{alertname="MilongaStreamsNearLimit"}', value: 1}
          - {labels: '{alertname="MilongaKeeperStopped"}', value: 1}
          - {labels: '{alertname="MilongaKeeperFailing"}', value: 1}
          - {labels: '{alertname="MilongaConsumerFallingBehind"}', value: 1}
          - {labels: '{alertname="MilongaLayoutNearLimit"}', value: 1}
          - {labels: '{alertname="MilongaRebuildPaused"}', value: 1}
          - {labels: '{alertname="MilongaRebuildShortOfRoom"}', value: 1}
      - expr: round(job:milonga_space_until_full_seconds:deriv1h)
        eval_time: 70m
        exp_samples: [{labels: '{job="milonga"}', value: 1800}]

  - name: a full log, and a keeper that has never counted, raise theirs
    interval: 1m
    input_series:
      - series: 'milonga_space_fullness{job="milonga",instance="a"}'
        values: 2x70
      - series: 'milonga_space_available_bytes{job="milonga",instance="a"}'
        values: 0x70
      - series: 'milonga_sequencer_active{job="milonga",instance="a"}'
        values: 1x70
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="MilongaLogFull"}', value: 1}
          - {labels: '{alertname="MilongaKeeperStopped"}', value: 1}

  - name: room that is coming back is not running out
    interval: 1m
    input_series:
      - series: 'milonga_space_available_bytes{job="milonga",instance="a"}'
        values: 0+60x70
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples: []
