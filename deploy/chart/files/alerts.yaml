# `npm run manifests` makes this from deploy/monitoring/alerts.yaml.
# Prometheus alert rules for Holdfast. docs/monitoring.md explains the metrics.
groups:
  - name: holdfast
    rules:
      - alert: HoldfastDown
        expr: up{job="holdfast"} == 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: The hub on {{ $labels.instance }} cannot be scraped. If it has stopped, kubelet has no API server.
      - alert: HoldfastWouldNotBootOffline
        expr: holdfast_offline_boot_findings{level="no"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} would not come back from an offline reboot ({{ $labels.reason }}). Run holdfast status there."
      - alert: HoldfastPodsNotRunning
        expr: holdfast_pods_not_running > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} pods on {{ $labels.instance }} should be running and are not."
      - alert: HoldfastDegraded
        expr: holdfast_degraded == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The hub on {{ $labels.instance }} is degraded. Run holdfast status there.
      - alert: HoldfastOffline
        expr: holdfast_online == 0
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.instance }} reaches no API server, and runs from its cache."
      - alert: HoldfastCertificateExpiring
        expr: holdfast_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The {{ $labels.certificate }} certificate of {{ $labels.instance }} has under 30 days left.
      - alert: HoldfastCacheDamaged
        # Damage that is found at start is counted before the first scrape, so it shows no increase.
        expr: >-
          increase(holdfast_cache_damage_total[1h]) > 0
          or (holdfast_cache_damage_total > 0 and time() - process_start_time_seconds < 3600)
        labels: { severity: warning }
        annotations:
          summary: The cache on {{ $labels.instance }} was damaged. Its disk may be failing.
      - alert: HoldfastCacheMissesOffline
        expr: >-
          sum without (source, verb, result)
          (rate(holdfast_requests_total{source="hub", verb=~"list|watch", result="server_error"}[5m])) > 0
          and holdfast_online == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A client on {{ $labels.instance }} keeps asking offline for a list that is not cached.
      - alert: HoldfastFilterDegraded
        expr: holdfast_filter_state{state="degraded"} == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: The filter {{ $labels.filter }} on {{ $labels.instance }} is degraded. Run holdfast status there.
      - alert: HoldfastTunnelDown
        expr: holdfast_tunnel_up == 0 and ignoring (server) holdfast_online == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has no tunnel to {{ $labels.server }}, so logs and exec through it fail."
      - alert: HoldfastOutboxStuck
        expr: holdfast_outbox_pending_writes > 0 and holdfast_online == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is online, and still holds writes that it accepted offline."
