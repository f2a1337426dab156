version: v2
plugins:
  - local: protoc-gen-go
    out: pkg/driver/api
    opt: paths=source_relative
  - local: protoc-gen-go-grpc
    out: pkg/driver/api
    opt: paths=source_relative
