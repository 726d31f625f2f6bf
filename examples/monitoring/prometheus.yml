# Scrapes a pooler on the same host:  prometheus --config.file=prometheus.yml
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: pgherd
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:6480"]
    # For a pooler on another host, with api.cert_file and api.read_token_file set:
    # scheme: https
    # authorization:
    #   credentials_file: /etc/prometheus/pgherd-read-token
