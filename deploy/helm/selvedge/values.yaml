# docs/kubernetes.md has complete examples.

image:
  # Where you have pushed the image that deploy/release or the Dockerfile makes.
  repository: selvedge
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# For one site with no other settings: the application's Service, such as http://web:3000, and perhaps its preset.
origin: ""
preset: ""

# For anything more: the text of an edge.toml. The chart adds the ports, the admin token, the disk and the cluster.
config: ""

# Files beside edge.toml, by name, such as an error page. `config` reads one by { file = "NAME" }.
files: {}

# The same, kept in a Secret. `admin-token` and `cluster-secret` are made at random unless you give them.
secrets: {}
# A Secret of your own, in place of `secrets`. It must hold `admin-token`, and with NATS `cluster-secret`.
existingSecret: ""

# For values that `config` reads by { env = "NAME" }, written as in a container. A change restarts the pods.
env: []

# More than one needs NATS, which carries each purge to all of them.
replicaCount: 1
nats:
  # Servers with JetStream, such as nats://nats:4222. A change of the first counts as a move to another NATS.
  urls: []

# The ingress's pods, such as 10.244.0.0/16. Their X-Forwarded-For then names the visitor.
# Without this, any private address is believed about the scheme, and nobody about the visitor.
trustedProxies: []

# Unless `config` sets cache.memory, two fifths of the memory limit go to the cache, and a quarter to visitors.
# There is one thread for each core of the CPU limit.
resources:
  requests:
    cpu: 100m
    memory: 1Gi
  limits:
    cpu: "2"
    memory: 1Gi

# A volume for each pod, so that its cache outlasts it. Scaling down or uninstalling deletes it.
# Kubernetes does not let these change after the first install.
persistence:
  enabled: false
  size: 10Gi
  # By default, the cluster's default class.
  storageClass: ""

drain:
  # A pod that is told to stop still accepts for this long, while the ingress learns of it.
  delaySeconds: 10
  # Its requests then have this long to finish.
  timeoutSeconds: 20

service:
  port: 80
  adminPort: 8081
  # Turn this on where pods have IPv6 addresses.
  ipv6: false

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
