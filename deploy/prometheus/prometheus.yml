global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: streamclust
    dns_sd_configs:
      - {names: [instances], type: A, port: 9464, refresh_interval: 5s}
