# Looking is allowed, through the file tools or a short list of commands. The rest asks.
default: ask
rules:
  - name: look
    tools: [read_file, list_files, search_files, review_changes, read_job, stop_job, sandbox_info]
    effect: allow
  # None of these has an option that writes a file or runs a program of the caller's choice.
  - name: listed-commands
    tools: [run_command]
    when: >-
      commands.all(c,
        c.name in ["basename", "cat", "cd", "cmp", "cut", "diff", "dirname", "du", "echo", "false",
                   "grep", "head", "ls", "pwd", "stat", "tail", "tr", "true", "wc"]
        && c.writes.all(w, w == "/dev/null"))
    effect: allow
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
  - {tool: read_file, args: {path: /workspace/notes.txt}, expect: allow}
  - {tool: run_command, args: {command: "ls | wc -l"}, expect: allow}
  - {tool: run_command, args: {command: "grep -r main . 2>/dev/null"}, expect: allow}
  - {tool: run_command, args: {command: "ls && touch z"}, expect: ask}
  - {tool: run_command, args: {command: "ls $(touch z)"}, expect: ask}
  - {tool: run_command, args: {command: "echo x > notes.txt"}, expect: ask}
  - {tool: run_command, args: {command: "PATH=. ls"}, expect: ask}
  - {tool: run_command, args: {command: "$CMD"}, expect: ask}
  - {tool: run_code, args: {code: "print(1)"}, expect: ask}
  - {tool: write_file, args: {path: /workspace/notes.txt, content: x}, expect: ask}
  - {tool: request_access, args: {hosts: [example.com], reason: docs}, expect: ask}
  - {on: change, file: {path: /workspace/app/.git/config, protected: true}, expect: ask}
  - {on: export, file: {path: /workspace/dump.txt, flags: [secret]}, expect: deny}
