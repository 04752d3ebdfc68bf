# prometheus --config.file=config/prometheus/prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: trommel
    static_configs:
      - targets: ["127.0.0.1:8750"]
    # From another machine, send access.user_token. A target's host name has to be in access.hosts.
    # authorization:
    #   credentials_file: /etc/prometheus/trommel-token
