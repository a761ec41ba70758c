# On each node, a victim and a culprit that share a directory. As process 1 they ignore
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
  replicas: 0 # until the scenario scales it
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: app
          image: kprof:0.2.0
          args: [demo-actor, uploader, /spool]
          # Keeps the replicas on different nodes.
          ports: [{containerPort: 1, hostPort: 1}]
          resources: {requests: {cpu: 250m}}
          volumeMounts: [{name: spool, mountPath: /spool}]
      volumes: [{name: spool, hostPath: {path: /guest/node/spool}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: indexer, namespace: batch}
spec:
  replicas: 2
  selector: {matchLabels: {app: indexer}}
  template:
    metadata: {labels: {app: indexer}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: scan
          image: kprof:0.2.0
          args: [demo-actor, lister, /spool]
          ports: [{containerPort: 2, hostPort: 2}]
          resources: {requests: {cpu: 250m}}
          # Not root, so that naming its frames takes the agent's capabilities.
          securityContext: {runAsUser: 1000}
          volumeMounts: [{name: spool, mountPath: /spool}]
      volumes: [{name: spool, hostPath: {path: /guest/node/spool}}]
