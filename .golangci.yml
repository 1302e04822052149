version: "2"
run:
  allow-parallel-runners: true
linters:
  default: standard
  enable: [depguard, errorlint, misspell, nolintlint, unconvert, wastedassign]
  settings:
    # cmd > server > gate > tools > workspace > sandbox > guest > the libraries. See docs/architecture.md.
    depguard:
      rules:
        below-cmd:
          files: ["$all", "!${base-path}/cmd/**", "!$test"]
          deny:
            - {pkg: github.com/glovebox-mcp/glovebox/cmd, desc: imports run down}
            - {pkg: github.com/glovebox-mcp/glovebox/sandbox/docker, desc: only cmd names a back end}
            - {pkg: github.com/glovebox-mcp/glovebox/sandbox/kube, desc: only cmd names a back end}
            - {pkg: github.com/glovebox-mcp/glovebox/sandbox/microvm, desc: only cmd names a back end}
            - {pkg: github.com/glovebox-mcp/glovebox/sandbox/native, desc: only cmd names a back end}
        below-server:
          files: ["$all", "!${base-path}/cmd/**", "!${base-path}/server/**", "!$test"]
          deny:
            - {pkg: github.com/glovebox-mcp/glovebox/server, desc: imports run down}
        below-gate:
          files: ["$all", "!${base-path}/cmd/**", "!${base-path}/server/**", "!${base-path}/gate/**", "!$test"]
          deny:
            - {pkg: github.com/glovebox-mcp/glovebox/gate, desc: imports run down}
        below-tools:
          files: ["$all", "!${base-path}/cmd/**", "!${base-path}/server/**", "!${base-path}/gate/**", "!${base-path}/tools/**", "!$test"]
          deny:
            - {pkg: github.com/glovebox-mcp/glovebox/tools, desc: imports run down}
        below-workspace:
          files: ["$all", "!${base-path}/cmd/**", "!${base-path}/server/**", "!${base-path}/gate/**", "!${base-path}/tools/**", "!${base-path}/workspace/**", "!$test"]
          deny:
            - {pkg: github.com/glovebox-mcp/glovebox/workspace, desc: imports run down}
        below-sandbox:
          files: ["$all", "!${base-path}/cmd/**", "!${base-path}/server/**", "!${base-path}/gate/**", "!${base-path}/tools/**", "!${base-path}/workspace/**", "!${base-path}/sandbox/**", "!$test"]
          list-mode: lax
          allow: [github.com/glovebox-mcp/glovebox/sandbox/wire]
          deny:
            - {pkg: github.com/glovebox-mcp/glovebox/sandbox, desc: imports run down}
        guest:
          files: ["${base-path}/guest/**", "!$test"]
          list-mode: lax
          allow: [github.com/glovebox-mcp/glovebox/guest, github.com/glovebox-mcp/glovebox/sandbox/wire]
          deny:
            - {pkg: github.com/glovebox-mcp/glovebox, desc: the guest imports only sandbox/wire}
        libraries:
          files: ["${base-path}/capabilities/**", "${base-path}/policies/**", "${base-path}/sanitize/**", "${base-path}/audit/**", "${base-path}/internal/**", "!$test"]
          deny:
            - {pkg: github.com/glovebox-mcp/glovebox/guest/, desc: imports run down}
            - {pkg: github.com/glovebox-mcp/glovebox/sandbox, desc: imports run down}
    errcheck:
      exclude-functions:
        - (net/http.ResponseWriter).Write
        - io.WriteString
    staticcheck:
      checks: [all, -ST1005, -QF1008]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, golines]
  settings:
    golines: {max-len: 130, reformat-tags: false, chain-split-dots: true}
