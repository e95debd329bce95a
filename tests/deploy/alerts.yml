# For promtool: every alert fires for a sick server, and none for a healthy one that polls.
rule_files: [../../deploy/monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="tessera"}', values: 0x30}
      - {series: 'tessera_reactor_up{reactor="0"}', values: 0x30}
      - {series: tessera_connections_rejected_total, values: 0+1x30}
      - {series: tessera_connections, values: 95x30}
      - {series: tessera_connections_limit, values: 100x30}
      - {series: 'tessera_refused_writes_total{reason="no_memory"}', values: 0+1x30}
      - {series: tessera_eviction_age_seconds, values: 90x30}
      - {series: tessera_evictions_total, values: 0+1x30}
      - {series: 'tessera_reactor_busy_seconds_total{reactor="0"}', values: 0+55x30}
      - {series: process_cpu_seconds_total, values: 0+58x30}
      - {series: tessera_polling, values: 0x30}
      - {series: 'tessera_flash_faults_total{kind="stall"}', values: 0+1x30}
      - {series: 'tessera_request_duration_seconds_bucket{le="0.01"}', values: 0+9x30}
      - {series: 'tessera_request_duration_seconds_bucket{le="+Inf"}', values: 0+10x30}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: "{}", value: 10}]
  - interval: 1m
    input_series:
      - {series: 'up{job="tessera"}', values: 1x30}
      - {series: 'tessera_reactor_up{reactor="0"}', values: 1x30}
      - {series: tessera_connections_rejected_total, values: 7x30}
      - {series: tessera_connections, values: 50x30}
      - {series: tessera_connections_limit, values: 100x30}
      - {series: 'tessera_refused_writes_total{reason="too_large"}', values: 0+1x30}
      - {series: tessera_eviction_age_seconds, values: 7200x30}
      - {series: tessera_evictions_total, values: 0+1x30}
      - {series: 'tessera_reactor_busy_seconds_total{reactor="0"}', values: 0+20x30}
      - {series: process_cpu_seconds_total, values: 0+60x30}
      - {series: tessera_polling, values: 1x30}
      - {series: 'tessera_flash_faults_total{kind="stall"}', values: 2x30}
      - {series: 'tessera_request_duration_seconds_bucket{le="0.001"}', values: 0+10x30}
      - {series: 'tessera_request_duration_seconds_bucket{le="+Inf"}', values: 0+10x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}
