# Debian's own programs on one node: Redis, and a neighbour that asks for more and spins.
# They keep to one CPU, since the emulator would slow everyone if more spun than its host has.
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
metadata: {name: cache, namespace: shop}
spec:
  selector: {matchLabels: {app: cache}}
  template:
    metadata: {labels: {app: cache}}
    spec:
      nodeName: beta
      terminationGracePeriodSeconds: 0
      containers:
        - name: redis
          image: stock:stable
          command: [busybox, taskset, "80", redis-server, --save, "", --protected-mode, "no"]
          resources: {requests: {cpu: 100m}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: render, namespace: batch}
spec:
  replicas: 0 # until the day scales it
  selector: {matchLabels: {app: render}}
  template:
    metadata: {labels: {app: render}}
    spec:
      nodeName: beta
      terminationGracePeriodSeconds: 0
      containers:
        - name: work
          image: stock:stable
          command: [busybox, taskset, "80", stress-ng, --cpu, "3", --cpu-method, int64, --timeout, "0"]
          resources: {requests: {cpu: 500m}}
