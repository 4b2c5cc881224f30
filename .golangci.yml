version: "2"

run:
  build-tags: [compat, dropin, install, interop, planted, programs, soak, scale, systems]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - dupl
    - durationcheck
    - errorlint
    - forbidigo
    - gocheckcompilerdirectives
    - gocritic
    - gocyclo
    - godox
    - intrange
    - makezero
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - sloglint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    errorlint:
      errorf: false # %v is how a cause is kept out of an error's chain
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^testing\.(T|B|F|TB|common)\.Skip(f|Now)?$
          msg: use labtest.Unavailable, so that CI cannot skip
    gocritic:
      disabled-checks: [exitAfterDefer, ifElseChain]
    gocyclo:
      min-complexity: 30
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: exported
        - name: file-length-limit
          arguments: [{max: 600}]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-declaration
  exclusions:
    rules:
      # Where the result of a Close matters, tests cover it.
      - linters: [errcheck]
        text: Error return value of `.*\.Close` is not checked
      - linters: [dupl, gocyclo]
        path: _test\.go
      - linters: [forbidigo]
        path: internal/netlab/labtest/

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]
