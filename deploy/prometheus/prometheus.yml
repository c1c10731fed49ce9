# A whole configuration for Prometheus, or the three parts to add to yours.
global:
  # A page takes up to the sum of these two, unless the daemon pushes it.
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files:
  - ncclwatch.rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  # List every GPU node. A daemon on another machine needs web.listen_address: ":19628".
  - job_name: ncclwatch
    static_configs:
      - targets: ["127.0.0.1:19628"]
