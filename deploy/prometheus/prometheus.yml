global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: streamclust
    static_configs:
      - targets: ["streamclust:9464"]
