# Prometheus rules. The first expects the scrape job to be named "tessera".
groups:
  - name: tessera
    rules:
      - alert: TesseraDown
        expr: up{job="tessera"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. See `journalctl -u tessera`."

      - alert: TesseraReactorStopped
        expr: tessera_reactor_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Reactor {{ $labels.reactor }} of {{ $labels.instance }} has stopped turning. Look for what holds its CPU, or restart."

      - alert: TesseraRefusesClients
        expr: rate(tessera_connections_rejected_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} turns clients away. Raise -c."

      - alert: TesseraNearConnectionLimit
        expr: tessera_connections / tessera_connections_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has over 90% of the connections that -c allows."

      - alert: TesseraRefusesWrites
        expr: rate(tessera_refused_writes_total{reason="no_memory"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no room for writes. Raise -m, or allow evictions."

      - alert: TesseraTooSmall
        # Raise the 600 seconds to the longest that your items wait for their first read.
        expr: tessera_eviction_age_seconds < 600 and rate(tessera_evictions_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} evicts items that are not read within {{ $value | humanizeDuration }}. Raise -m, or add servers."

      - alert: TesseraFlashFailing
        expr: increase(tessera_flash_faults_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The flash disk of {{ $labels.instance }} has had a fault of the kind {{ $labels.kind }}. See the server's log."

      - alert: TesseraReactorBusy
        expr: rate(tessera_reactor_busy_seconds_total[5m]) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Reactor {{ $labels.reactor }} of {{ $labels.instance }} is over 80% busy. See `stats hotkeys`, or add reactors."

      - alert: TesseraShortOfCpu
        # Handshakes and spinning are in this, and not in a reactor's busy time. Polling reactors
        # use all their CPU at any load.
        expr: >-
          rate(process_cpu_seconds_total[5m]) / count without (reactor) (tessera_reactor_up) > 0.85
          and tessera_polling == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 85% of its reactors' CPUs. Add reactors or servers."

      - alert: TesseraSlow
        expr: histogram_quantile(0.99, rate(tessera_request_duration_seconds_bucket[5m])) > 0.005
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes over 5 ms for 1% of requests. Run `tesserad doctor`."
