# Secrets are never values. Each `secret` below names a Kubernetes Secret that you have made.

image:
  repository: faust-provenance  # build docker/Dockerfile, and push it where your cluster pulls from
  tag: ""  # the default is the chart's appVersion
  pullSecrets: []

# With no archive, each holds the whole index. More than the query topic has partitions would stand idle.
replicas: 2

kafka:
  broker: ""  # required: HOST:PORT, with commas between several
  securityProtocol: PLAINTEXT  # or SSL, SASL_PLAINTEXT, SASL_SSL
  sasl:
    mechanism: SCRAM-SHA-512  # or SCRAM-SHA-256, PLAIN, OAUTHBEARER
    secret: ""  # with the keys username and password; for OAUTHBEARER, the client's id and secret
    tokenUrl: ""  # required for OAUTHBEARER
    scope: ""
    extensions: ""  # NAME=VALUE, with commas between several
  tls:
    caSecret: ""  # with the key ca.crt; the default is the system's authorities
    clientSecret: ""  # with the keys tls.crt and tls.key

registry:
  url: ""
  secret: ""  # with the keys username and password, or token
  caSecret: ""  # with the key ca.crt

web:
  secret: ""  # required, with the key token: the password of the page and of /metrics
  port: 8470

prefix: provenance
# Whose keys and values answers may show: all, none, or topics with commas between and * for any text.
showValues: none
# A module for `serve -A`, which replay needs. The image must have it.
app: ""
# The text of each chain file for inference, by its name. Use --set-file chains.NAME=FILE.
chains: {}
# Further variables, as in a container's `env`. docs/settings.md lists them.
env: []

archive:
  url: ""  # s3://bucket/prefix, gs://... or az://...
  secret: ""  # whose keys are the cloud's variables, such as AWS_ACCESS_KEY_ID
  days: 400
# One that you have made, if the pod's own identity is to reach the archive.
serviceAccountName: ""

# The index can be lost at any time. A volume only saves building it again.
# With no archive, 10Gi holds about 250 million steps, and the service then drops the oldest: a week
# at 400 steps a second, or 7 hours at 10,000. With one, it is a cache. See docs/deployment.md#sizing.
volume:
  persistent: true
  size: 10Gi  # in Mi, Gi or Ti, unless it is persistent
  storageClass: ""

# The limit is for queries' budget of 768 MB, ingest, and a history of about 30,000 million steps.
resources:
  requests: {cpu: 250m, memory: 1Gi}
  limits: {memory: 2Gi}

podAnnotations: {}
nodeSelector: {}
tolerations: []
