# Scrapes the DaemonSet. With the Prometheus Operator, set the chart's podMonitor.enabled instead.
rule_files: [rules.yaml]
scrape_configs:
  - job_name: kprof
    scrape_interval: 30s
    authorization:
      # From the Secret kprof-metrics-token, which opens nothing but /metrics.
      credentials_file: /etc/prometheus/kprof/token
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [kprof]}
        selectors: [{role: pod, label: app.kubernetes.io/name=kprof}]
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_node_name], target_label: instance}
