# Prometheus, for the machines of cluster.toml. Paths start at this file's folder.
global:
  scrape_interval: 10s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: milonga
    scheme: https
    tls_config:
      ca_file: monitor/ca.pem
      cert_file: monitor/cert.pem
      key_file: monitor/key.pem
    static_configs:
      - targets: ["10.0.0.1:7401", "10.0.0.2:7401", "10.0.0.3:7401"]
      - targets: ["10.0.0.1:7403", "10.0.0.2:7403", "10.0.0.3:7403"]
