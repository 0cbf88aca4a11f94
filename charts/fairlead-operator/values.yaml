image:
  # Required. No image is published: build the Dockerfile, and push it to a registry of your own.
  repository: ""
  # The chart's appVersion if empty. It may end in @sha256:…
  tag: ""
  # The names of Secrets.
  pullSecrets: []

# One is active, and the others stand by.
replicas: 2
resources:
  requests: {cpu: 10m, memory: 32Mi}

nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
