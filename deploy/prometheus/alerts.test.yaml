# One sample a minute. Each label value names its case, and those not expected must stay quiet.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: fallback
    interval: 1m
    input_series:
      - { series: 'weir_fallback_mode{instance="down"}', values: 0 1 1 1 0 }
      - { series: 'weir_fallback_mode{instance="blip"}', values: 0 0 0 1 0 }
      - { series: 'weir_fallback_mode{instance="up"}', values: 0x4 }
    alert_rule_test:
      - alertname: WeirFallback
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, instance: down }
            exp_annotations: { summary: "down cannot use Redis, so each route's on_failure decides." }
      - { alertname: WeirFallback, eval_time: 4m, exp_alerts: [] }

  - name: reload
    interval: 1m
    input_series:
      - { series: 'weir_policy_reload_failed{instance="stale"}', values: 1x6 }
      - { series: 'weir_policy_reload_failed{instance="fixed"}', values: 1x3 0x2 }
    alert_rule_test:
      - { alertname: WeirReloadFailed, eval_time: 3m, exp_alerts: [] }
      - alertname: WeirReloadFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: stale }
            exp_annotations: { summary: stale runs an old policy. Its /readyz has the error. }

  - name: unmatched calls
    interval: 1m
    input_series:
      - { series: 'weir_decisions_total{domain="misspelt"}', values: 0+600x15 }
      - { series: 'weir_unmatched_calls_total{domain="misspelt", cause="no_limit"}', values: 0+60x15 }
      - { series: 'weir_decisions_total{domain="strays"}', values: 0+6000x15 }
      - { series: 'weir_unmatched_calls_total{domain="strays", cause="no_limit"}', values: 0+60x15 }
      - { series: 'weir_decisions_total{domain="thin"}', values: 0+2x15 }
      - { series: 'weir_unmatched_calls_total{domain="thin", cause="no_limit"}', values: 0+2x15 }
      # An unknown domain has no label.
      - { series: weir_decisions_total, values: 0+60x15 }
      - { series: 'weir_unmatched_calls_total{cause="unknown_domain"}', values: 0+60x15 }
    alert_rule_test:
      - { alertname: WeirUnmatchedCalls, eval_time: 8m, exp_alerts: [] }
      - alertname: WeirUnmatchedCalls
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, domain: misspelt, cause: no_limit }
            exp_annotations: { summary: Calls to misspelt pass as no_limit. Look for a misspelt name. }
          - exp_labels: { severity: warning, cause: unknown_domain }
            exp_annotations: { summary: Calls to weir pass as unknown_domain. Look for a misspelt name. }

  - name: store latency
    interval: 1m
    input_series:
      - { series: 'weir_store_duration_seconds_bucket{instance="slow", le="0.02"}', values: 0+980x15 }
      - { series: 'weir_store_duration_seconds_bucket{instance="slow", le="0.05"}', values: 0+1000x15 }
      - { series: 'weir_store_duration_seconds_bucket{instance="slow", le="+Inf"}', values: 0+1000x15 }
      - { series: 'weir_store_duration_seconds_bucket{instance="fast", le="0.02"}', values: 0+995x15 }
      - { series: 'weir_store_duration_seconds_bucket{instance="fast", le="0.05"}', values: 0+1000x15 }
      - { series: 'weir_store_duration_seconds_bucket{instance="fast", le="+Inf"}', values: 0+1000x15 }
    alert_rule_test:
      - { alertname: WeirStoreSlow, eval_time: 8m, exp_alerts: [] }
      - alertname: WeirStoreSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: slow }
            exp_annotations: { summary: "On slow, over 1% of calls wait more than 20 ms for Redis." }

  - name: refusals
    interval: 1m
    input_series:
      - { series: 'weir_decisions_total{domain="surge", result="allowed"}', values: 0+600x105 }
      - { series: 'weir_decisions_total{domain="surge", result="refused", cause="rate"}', values: 0+6x90 840+300x14 }
      - { series: 'weir_decisions_total{domain="first", result="allowed"}', values: 0+600x105 }
      - { series: 'weir_decisions_total{domain="first", result="refused", cause="rate"}', values: _x91 300+300x14 }
      - { series: 'weir_decisions_total{domain="steady", result="allowed"}', values: 0+600x105 }
      - { series: 'weir_decisions_total{domain="steady", result="refused", cause="rate"}', values: 0+300x105 }
      - { series: 'weir_decisions_total{domain="few", result="allowed"}', values: 0+600x105 }
      - { series: 'weir_decisions_total{domain="few", result="refused", cause="rate"}', values: 0x90 6+6x14 }
      - { series: 'weir_decisions_total{domain="thin", result="refused", cause="rate"}', values: 0x90 6+6x14 }
      - { series: 'weir_decisions_total{domain="outage", result="refused", cause="store_failure"}', values: 0x90 300+300x14 }
    alert_rule_test:
      - { alertname: WeirRefusalSurge, eval_time: 93m, exp_alerts: [] }
      - alertname: WeirRefusalSurge
        eval_time: 105m
        exp_alerts:
          - exp_labels: { severity: warning, domain: surge }
            exp_annotations: { summary: surge refuses over three times its usual share of calls. }
          - exp_labels: { severity: warning, domain: first }
            exp_annotations: { summary: first refuses over three times its usual share of calls. }

  - name: top consumers
    interval: 1m
    input_series:
      - { series: 'weir_top_consumer_share{domain="loop"}', values: 0.1+0x90 0.6+0x14 }
      - { series: 'weir_decisions_total{domain="loop"}', values: 0+600x105 }
      - { series: 'weir_top_consumer_share{domain="gone"}', values: 0.6+0x90 0.1+0x14 }
      - { series: 'weir_decisions_total{domain="gone"}', values: 0+600x105 }
      - { series: 'weir_top_consumer_share{domain="steady"}', values: 0.8+0x105 }
      - { series: 'weir_decisions_total{domain="steady"}', values: 0+600x105 }
      - { series: 'weir_top_consumer_share{domain="thin"}', values: 0.1+0x90 0.6+0x14 }
      - { series: 'weir_decisions_total{domain="thin"}', values: 0+6x105 }
    alert_rule_test:
      - { alertname: WeirTopConsumerShift, eval_time: 93m, exp_alerts: [] }
      - alertname: WeirTopConsumerShift
        eval_time: 105m
        exp_alerts:
          - exp_labels: { severity: warning, domain: loop }
            exp_annotations: { summary: "The busiest caller's share of loop has moved by over 25 points." }
          - exp_labels: { severity: warning, domain: gone }
            exp_annotations: { summary: "The busiest caller's share of gone has moved by over 25 points." }
