# Example Prometheus rules for haproxy-nomad. docs/metrics.md describes the series.
groups:
  - name: haproxy-nomad
    rules:
      - alert: HAProxyNomadOutOfSync
        # Keep the threshold well above the source's retry_timeout.
        expr: haproxy_nomad_sync_age_seconds > 120
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Source {{ $labels.source }} is not in sync with Nomad"
          description: "HAProxy keeps the last known instances and misses new ones. Run `haproxy-nomad status`."

      - alert: HAProxyNomadHAProxyUnreachable
        expr: haproxy_nomad_haproxy_reachable == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "haproxy-nomad on {{ $labels.instance }} cannot reach HAProxy"

      - alert: HAProxyNomadStatusUnavailable
        expr: haproxy_nomad_status_available == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The status of source {{ $labels.source }} cannot be read, so its other alerts cannot fire"

      - alert: HAProxyNomadNoServerUp
        expr: haproxy_nomad_servers_up == 0 and haproxy_nomad_slots_used > 0 unless haproxy_nomad_maintenance unless on (instance) haproxy_nomad_haproxy_reachable == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.proxy }} has instances, and none is up"

      - alert: HAProxyNomadServiceFails
        expr: haproxy_nomad_service_errors > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.service }} loses traffic"
          description: "`haproxy-nomad status {{ $labels.namespace }}/{{ $labels.service }}` gives the cause."

      - alert: HAProxyNomadProblems
        expr: haproxy_nomad_problems{severity="error"} > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Source {{ $labels.source }} has {{ $value }} problems that cost traffic"
          description: "Run `haproxy-nomad status`."

      - alert: HAProxyNomadRejectedServices
        expr: haproxy_nomad_rejected_services > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} services of source {{ $labels.source }} are left out of HAProxy"
          description: "`haproxy-nomad status` gives the reasons."

      - alert: HAProxyNomadNomadErrors
        expr: rate(haproxy_nomad_nomad_errors_total[5m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Requests to Nomad keep failing for source {{ $labels.source }}"

      - alert: HAProxyNomadHAProxyErrors
        expr: rate(haproxy_nomad_haproxy_errors_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Changes to HAProxy keep failing on {{ $labels.instance }}"

      - alert: HAProxyNomadFrequentReloads
        expr: sum without (reason) (increase(haproxy_nomad_reloads_total[15m])) > 30
        labels:
          severity: warning
        annotations:
          summary: "HAProxy on {{ $labels.instance }} reloads more than twice a minute"
          description: "If backends keep running out of slots, raise server_slots_base or the growth increment."

      - alert: HAProxyNomadSlowPropagation
        expr: histogram_quantile(0.9, rate(haproxy_nomad_propagation_seconds_bucket[10m])) > 5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Changes take more than 5 s to reach HAProxy on {{ $labels.instance }}"

      - alert: HAProxyNomadCertificateExpires
        expr: |
          haproxy_nomad_certificate_expiry_timestamp_seconds - time()
            < (haproxy_nomad_certificate_expiry_timestamp_seconds - haproxy_nomad_certificate_start_timestamp_seconds) / 9
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "The certificate of {{ $labels.host }} is in the last ninth of its life"

      - alert: HAProxyNomadOrderFailing
        expr: haproxy_nomad_certificate_order_failing == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Orders for {{ $labels.host }} fail; status gives the CA's answer"
