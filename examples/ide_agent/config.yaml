mounts:
  app: {path: app, mode: review}
policy: policy.yaml
