image:
  repository: "" # where you have pushed the image
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Each has pools of its own, so the server sees up to replicas times pool.size connections for each.
replicas: 2

# pgherd.toml. A change is reloaded within about a minute, with no restart. It is kept in a ConfigMap, so
# name files for secrets. The chart fills in the listening ports, cluster.instance and cluster.peers.
settings:
  backends: []
  pool:
    mode: transaction
  workers:
    max: 2
    drain_delay: 5 # seconds; these two also make the pod's grace period
    drain_timeout: 30

# Names of Secrets. Each key of NAME is the file /run/secrets/NAME/KEY, and is read again when it changes.
secrets: []

service:
  type: ClusterIP
  port: 5432
  annotations: {}

maxUnavailable: 1 # during evictions

resources:
  requests:
    cpu: 250m
    memory: 128Mi

env: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
