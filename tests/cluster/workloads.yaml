# A victim and a culprit that share a directory, in different namespaces. As process 1 they ignore
# SIGTERM, and would keep both CPUs busy all through a grace period.
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: Namespace
metadata: {name: batch}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: app
          image: kprof:0.1.0
          args: [demo-actor, uploader, /spool]
          resources: {requests: {cpu: 700m}}
          volumeMounts: [{name: spool, mountPath: /spool}]
      volumes: [{name: spool, hostPath: {path: /guest/disk/spool}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: indexer, namespace: batch}
spec:
  selector: {matchLabels: {app: indexer}}
  template:
    metadata: {labels: {app: indexer}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: scan
          image: kprof:0.1.0
          args: [demo-actor, lister, /spool]
          resources: {requests: {cpu: 700m}}
          # Not root, so that naming its frames takes the agent's capabilities.
          securityContext: {runAsUser: 1000}
          volumeMounts: [{name: spool, mountPath: /spool}]
      volumes: [{name: spool, hostPath: {path: /guest/disk/spool}}]
