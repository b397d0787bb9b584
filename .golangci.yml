version: "2"

formatters:
  enable: [gofmt]

linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, misspell, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    nolintlint:
      require-explanation: true
      require-specific: true
    # The import table of docs/architecture.md. Tests may import across it.
    depguard:
      rules:
        rdma:
          files: ["${base-path}/rdma/**", "!$test"]
          list-mode: lax
          allow: [github.com/rocedisk/rocedisk/rdma]
          deny: [{ pkg: github.com/rocedisk/rocedisk, desc: rdma stands alone }]
        blockdev:
          files: ["${base-path}/blockdev/**", "!$test"]
          list-mode: lax
          allow: [github.com/rocedisk/rocedisk/blockdev]
          deny: [{ pkg: github.com/rocedisk/rocedisk, desc: blockdev knows nothing of RDMA }]
        server:
          files: ["${base-path}/server/**", "!$test"]
          list-mode: lax
          allow: [github.com/rocedisk/rocedisk/server, github.com/rocedisk/rocedisk/rdma]
          deny: [{ pkg: github.com/rocedisk/rocedisk, desc: server imports only rdma }]
        api:
          files: ["${base-path}/server/api/**", "!$test"]
          list-mode: lax
          deny: [{ pkg: github.com/rocedisk/rocedisk, desc: the API's types are a leaf }]
        client:
          files: ["${base-path}/client/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/rocedisk/rocedisk/blockdev$
            - github.com/rocedisk/rocedisk/client
            - github.com/rocedisk/rocedisk/rdma
            - github.com/rocedisk/rocedisk/server/api$
          deny: [{ pkg: github.com/rocedisk/rocedisk, desc: "client imports only rdma, the API's types and the root of blockdev" }]
  exclusions:
    presets: [std-error-handling]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  allow-serial-runners: true
