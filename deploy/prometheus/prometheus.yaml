global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: weir
    # The admin port of each replica. Do not scrape through a balancer: counters are per replica.
    static_configs: [{ targets: ["weir:6070"] }]
