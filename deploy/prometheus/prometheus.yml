global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [rules.yml]

# Compose's DNS gives one address for each container of a service, so --scale needs no change here.
scrape_configs:
  - job_name: betastream-consumer
    dns_sd_configs:
      - {names: [consumer], type: A, port: 9108, refresh_interval: 5s}
  - job_name: betastream-api
    dns_sd_configs:
      - {names: [api], type: A, port: 8000, refresh_interval: 5s}
