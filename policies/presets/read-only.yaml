# The agent may look. It runs nothing, changes nothing and reaches no host.
default: deny
rules:
  - name: look
    tools: [read_file, list_files, search_files, review_changes, read_job, sandbox_info]
    effect: allow
  - name: nothing-leaves
    on: [egress, change, export]
    effect: deny
    message: The policy is read-only.
tests:
  - {tool: read_file, args: {path: /workspace/notes.txt}, expect: allow}
  - {tool: search_files, args: {pattern: main}, expect: allow}
  - {tool: write_file, args: {path: /workspace/notes.txt, content: x}, expect: deny}
  - {tool: run_code, args: {code: "print(1)"}, expect: deny}
  - {tool: run_command, args: {command: ls}, expect: deny}
  - {tool: fetch_url, args: {url: "https://example.com/"}, expect: deny}
  - {on: egress, egress: {host: example.com, port: 443}, expect: deny}
  - {on: change, file: {path: /workspace/app/main.py}, expect: deny}
  - {on: export, file: {path: /workspace/report.csv}, expect: deny}
