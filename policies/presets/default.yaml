# Ordinary work is allowed: the token and the config already confine it.
default: allow
rules:
  - name: approve-access
    tools: [request_access]
    effect: ask
    message: The agent asks for more than it was given.
  - name: approve-protected-files
    on: change
    when: file.protected
    effect: ask
    message: The host may execute this file later.
  - name: keep-secrets-in
    on: [change, export]
    when: '"secret" in file.flags'
    effect: deny
    message: The file holds a configured secret. Remove it and try again.
tests:
  - {tool: run_code, args: {code: "print(6*7)"}, expect: allow}
  - {tool: run_command, args: {command: "make test | tail"}, expect: allow}
  - {tool: request_access, args: {hosts: [example.com], reason: docs}, expect: ask}
  - {on: egress, egress: {host: example.com, port: 443}, expect: allow}
  - {on: change, file: {path: /workspace/app/main.py}, expect: allow}
  - {on: change, file: {path: /workspace/app/.git/config, protected: true}, expect: ask}
  - {on: change, file: {path: /workspace/app/.envrc, protected: true, flags: [secret]}, expect: deny}
  - {on: export, file: {path: /workspace/report.csv}, expect: allow}
  - {on: export, file: {path: /workspace/dump.txt, flags: [secret]}, expect: deny}
