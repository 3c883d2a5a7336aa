groups:
  - name: weir
    rules:
      - alert: WeirFallback
        expr: weir_fallback_mode == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot use Redis, so each route's on_failure decides."

      - alert: WeirReloadFailed
        expr: weir_policy_reload_failed == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs an old policy. Its /readyz has the error."

      - alert: WeirUnmatchedCalls
        expr: |
          sum by (domain, cause) (rate(weir_unmatched_calls_total[5m]))
            / on (domain) group_left sum by (domain) (rate(weir_decisions_total[5m])) > 0.05
          and sum by (domain, cause) (rate(weir_unmatched_calls_total[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'Calls to {{ or $labels.domain "weir" }} pass as {{ $labels.cause }}. Look for a misspelt name.'

      # 20 ms is the last bucket's edge below the default --redis-timeout.
      - alert: WeirStoreSlow
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(weir_store_duration_seconds_bucket[5m]))) > 0.02
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "On {{ $labels.instance }}, over 1% of calls wait more than 20 ms for Redis."

      # An outage's refusals belong to WeirFallback.
      - record: domain:weir_refused:ratio_rate5m
        expr: |
          sum by (domain) (rate(weir_decisions_total{result="refused", cause!="store_failure"}[5m]))
            / sum by (domain) (rate(weir_decisions_total[5m]))

      # `unless`, because a domain that never refused has no series to compare with.
      - alert: WeirRefusalSurge
        expr: |
          domain:weir_refused:ratio_rate5m > 0.05
          and sum by (domain) (rate(weir_decisions_total[5m])) > 1
          unless domain:weir_refused:ratio_rate5m
            <= 3 * sum by (domain) (rate(weir_decisions_total{result="refused", cause!="store_failure"}[1h] offset 30m))
              / sum by (domain) (rate(weir_decisions_total[1h] offset 30m))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.domain }} refuses over three times its usual share of calls."

      # In thin traffic, any caller has a large share.
      - alert: WeirTopConsumerShift
        expr: |
          abs(
            avg by (domain) (weir_top_consumer_share)
              - avg by (domain) (avg_over_time(weir_top_consumer_share[1h] offset 30m))
          ) > 0.25
          and sum by (domain) (rate(weir_decisions_total[5m])) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The busiest caller's share of {{ $labels.domain }} has moved by over 25 points."
