# Three servers, which clients find through the headless service and choose among by hashing.
# Set the image to where you pushed deploy/Containerfile's.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tessera
spec:
  serviceName: tessera
  replicas: 3
  # Lets one server warm up before an update empties the next. Older releases of Kubernetes heed
  # that only under OrderedReady, which also makes the first start take a minute for each server.
  podManagementPolicy: OrderedReady
  minReadySeconds: 60
  selector:
    matchLabels: {app.kubernetes.io/name: tessera}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tessera}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9150"}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 11211
        runAsGroup: 11211
        # Most runtimes' default refuses io_uring, and the server then uses epoll.
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: tessera}
      containers:
        - name: tessera
          image: localhost/tessera:0.1.0
          args:
            - --memory-limit=1g
            - --threads=2
            - --conn-limit=16384
            - --set=metrics.listen=*:9150
            - --set=log.format=json
          ports:
            - {name: memcache, containerPort: 11211}
            - {name: metrics, containerPort: 9150}
          # Whole CPUs, so that the static CPU manager gives each reactor its own. Memory is 1.2 -m.
          resources:
            limits: {cpu: "2", memory: 1229Mi}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: tessera
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: tessera}
  ports:
    - {name: memcache, port: 11211}
    - {name: metrics, port: 9150}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tessera
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tessera}
---
# The cache has no login, so only its own namespace may reach it. Metrics show no key.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tessera
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: tessera}
  ingress:
    - from: [{podSelector: {}}]
      ports: [{port: memcache}]
    - ports: [{port: metrics}]
