# For `promtool test rules`. An owner takes 20 s on each of two nodes, and next to nothing on a third.
rule_files: [../../examples/prometheus/rules.yaml]
tests:
  - interval: 1m
    input_series:
      - series: 'kprof_recent_caused_seconds{instance="a", workload_namespace="batch", workload_owner="Deployment/indexer"}'
        values: _ 20x4 stale
      - series: 'kprof_recent_caused_seconds{instance="b", workload_namespace="batch", workload_owner="Deployment/indexer"}'
        values: _ _ 20x4 stale
      - series: 'kprof_recent_caused_seconds{instance="c", workload_namespace="batch", workload_owner="Deployment/indexer"}'
        values: _ 1x4 stale
      - series: 'kprof_recent_caused_denials{instance="a", workload_namespace="batch", workload_owner="Deployment/indexer"}'
        values: _ 3x4 stale
      - series: 'kprof_workload_info{instance="a", cgroup="/p/c", namespace="kprof", pod="agent", workload_pod="i-1", workload_namespace="batch", workload_owner="Deployment/indexer"}'
        values: 1x10
      - series: 'kprof_cpu_user_seconds_total{instance="a", cgroup="/p/c"}'
        values: 0+60x10
      - series: 'kprof_cpu_kernel_seconds_total{instance="a", cgroup="/p/c"}'
        values: 0+30x10
      - series: 'container_memory_working_set_bytes{namespace="batch", pod="i-1", container="scan"}'
        values: 4096x10
      - series: 'kube_pod_container_resource_requests{namespace="batch", pod="i-1", container="scan", resource="cpu"}'
        values: 0.25x10
      - series: 'kube_pod_container_resource_limits{namespace="batch", pod="i-1", container="scan", resource="cpu"}'
        values: 2x10
    promql_expr_test:
      - expr: owner:kprof_caused_seconds:sum1d
        eval_time: 10m
        exp_samples: [{labels: 'owner:kprof_caused_seconds:sum1d{workload_namespace="batch", workload_owner="Deployment/indexer"}', value: 41}]
      - expr: owner:kprof_caused_denials:sum1d
        eval_time: 10m
        exp_samples: [{labels: 'owner:kprof_caused_denials:sum1d{workload_namespace="batch", workload_owner="Deployment/indexer"}', value: 3}]
      - expr: owner:kprof_nodes_hurt:count1d
        eval_time: 10m
        exp_samples: [{labels: 'owner:kprof_nodes_hurt:count1d{workload_namespace="batch", workload_owner="Deployment/indexer"}', value: 2}]
      - expr: owner:kprof_pod_cpu_cores:avg5m
        eval_time: 10m
        exp_samples: [{labels: 'owner:kprof_pod_cpu_cores:avg5m{workload_namespace="batch", workload_owner="Deployment/indexer"}', value: 1.5}]
      - expr: owner:kprof_pod_memory_bytes:max
        eval_time: 10m
        exp_samples: [{labels: 'owner:kprof_pod_memory_bytes:max{workload_namespace="batch", workload_owner="Deployment/indexer"}', value: 4096}]
      - expr: owner:kprof_pod_requests:max
        eval_time: 10m
        exp_samples: [{labels: 'owner:kprof_pod_requests:max{workload_namespace="batch", workload_owner="Deployment/indexer", resource="cpu"}', value: 0.25}]
      - expr: owner:kprof_pod_limits:max
        eval_time: 10m
        exp_samples: [{labels: 'owner:kprof_pod_limits:max{workload_namespace="batch", workload_owner="Deployment/indexer", resource="cpu"}', value: 2}]
