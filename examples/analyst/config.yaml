mounts:
  data: {path: data, mode: ro}
output: results
network:
  askable: [] # the agent can't even ask for a host
