default: allow
rules:
  # These two steer the agent. Python can still do anything inside the sandbox.
  - name: python-tooling
    tools: [run_command]
    when: '!commands.all(c, c.name in ["python3", "pytest", "ls"])'
    effect: deny
    message: Use Python's tools here.
  - name: leave-migrations
    tools: [write_file, edit_file]
    when: args.path.within("/workspace/app/migrations")
    effect: deny
    message: Migrations are written by people.
  # This one confines it, however the file was changed.
  - name: keep-migrations
    on: change
    when: file.path.within("/workspace/app/migrations")
    effect: deny
    message: Migrations are written by people.
tests:
  - {tool: run_command, args: {command: "pytest && rm x"}, expect: deny}
  - {on: change, file: {path: /workspace/app/migrations/0001.sql}, expect: deny}
  - {on: change, file: {path: /workspace/app/tax.py}, expect: allow}
