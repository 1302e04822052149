# As default, but a sandbox that holds a mount labelled sensitive is sealed, and none of its data is stored.
default: allow
withhold: '"sensitive" in sandbox.labels'
rules:
  - name: sensitive-no-egress
    on: egress
    when: '"sensitive" in sandbox.labels'
    effect: deny
    message: A sandbox with sensitive data has no network.
  - name: sensitive-no-way-out
    tools: [fetch_url, request_access]
    when: '"sensitive" in sandbox.labels'
    effect: deny
    message: A sandbox with sensitive data reaches no host, and gets no further access.
  - name: sensitive-no-servers
    when: '"sensitive" in sandbox.labels && external'
    effect: deny
    message: A caller with sensitive data reaches no other server.
  - name: sensitive-no-checkpoint
    tools: [checkpoint]
    when: '"sensitive" in sandbox.labels'
    effect: deny
    message: Sensitive data is never stored, so this sandbox cannot be checkpointed.
  - name: sensitive-approve-files
    on: [change, export]
    when: '"sensitive" in sandbox.labels'
    effect: ask
    message: This file leaves a sandbox with sensitive data.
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
  - tool: run_code
    args: {code: "print(1)"}
    sandbox: &sealed {mounts: [{name: records, mode: ro, labels: [sensitive]}]}
    expect: allow
  - {tool: fetch_url, args: {url: "https://example.com/"}, sandbox: *sealed, expect: deny}
  - {tool: request_access, args: {hosts: [example.com], reason: docs}, sandbox: *sealed, expect: deny}
  - {tool: checkpoint, args: {name: first}, sandbox: *sealed, expect: deny}
  - {on: egress, egress: {host: example.com, port: 443}, sandbox: *sealed, expect: deny}
  - {on: export, file: {path: /workspace/report.csv}, sandbox: *sealed, expect: ask}
  - {on: change, file: {path: /workspace/app/main.py}, sandbox: *sealed, expect: ask}
  - {on: export, file: {path: /workspace/dump.txt, flags: [secret]}, sandbox: *sealed, expect: deny}
  - {name: restored labels seal too, on: egress, egress: {host: example.com, port: 443}, sandbox: {labels: [sensitive]}, expect: deny}
  - {name: other sandboxes connect, on: egress, egress: {host: example.com, port: 443}, expect: allow}
  - {name: other sandboxes checkpoint, tool: checkpoint, args: {name: first}, expect: allow}
  - {name: other sandboxes ask for access, tool: request_access, args: {hosts: [example.com], reason: docs}, expect: ask}
