version: v2
modules:
  - path: pkg/driver/api
lint:
  use: [STANDARD]
