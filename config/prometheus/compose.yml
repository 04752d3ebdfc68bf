# For the Prometheus in compose.yaml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: trommel
    static_configs:
      - targets: ["trommel:8750"]
    authorization:
      credentials_file: /run/secrets/user_token
