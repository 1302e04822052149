mounts:
  records: {path: records, mode: ro, labels: [sensitive]}
output: released
policy: clean-room
