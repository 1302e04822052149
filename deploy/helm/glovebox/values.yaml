# The image built from Glovebox's Dockerfile. Sandbox pods get their guest from it too. Required.
image: ""
imagePullSecrets: []
replicas: 2

# A Secret with token.json and audit.json, the files that `glovebox keys generate` writes.
keysSecret: glovebox-keys
# A Secret whose key `url` is a PostgreSQL URL.
databaseSecret: glovebox-database

# A kubernetes.io/tls Secret. Without one, set plainHTTP, and have a mesh or proxy encrypt the traffic,
# also that between replicas: forwarded calls carry their tokens.
tlsSecret: ""
plainHTTP: false

# Glovebox's config.yaml. The chart sets the back end, the database and the service's host names.
config:
  sandbox:
    image: "" # required
    pool: 2
    limits: {disk: 2GiB} # files beyond the quota could not be saved
  storage:
    quota: 2GiB # for each subject's workspaces and checkpoints; keep it well below homeSize

# A policy file's content, if config.policy does not name a preset.
policy: ""

# More variables, volumes and mounts for the server: for secrets, and for folders that are copied in.
env: []
volumes: []
volumeMounts: []

sandboxes:
  # The chart makes this namespace. RELEASE-sandboxes by default.
  namespace: ""
  quota:
    pods: "1000"
    requests.memory: 128Gi
    limits.memory: 2000Gi

resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 2Gi}
# One replica's workspaces, review copies and exports. They end with its pod.
homeSize: 20Gi
nodeSelector: {}
tolerations: []

service:
  type: ClusterIP
  port: 8443
metrics:
  # Needs the Prometheus operator.
  podMonitor: false
