version: v2
modules:
  - path: api
lint:
  use:
    - STANDARD
    - COMMENTS
breaking:
  use:
    - FILE
