# Prometheus reads one edge with this file, and applies the alert rules. List every node of a fleet in `targets`.
rule_files: [alerts.yml]
scrape_configs:
  - job_name: selvedge
    scrape_interval: 15s
    authorization: {credentials_file: admin-token}
    static_configs:
      - targets: ["127.0.0.1:8081"]
