# yaml-language-server: $schema=policy.schema.json
#
# An example of the operator's tag policy. docs/reference/policy.md explains each field.

# These win over whatever a pool or class says, and land even on a paused pool.
enforced:
  vm:
    cost-center: "4711"
    cluster: "${shoot}-${pool}"
  disk:
    backup: daily

# Any pool or class can override these.
defaults:
  vm:
    env: dev

# A machine without an owner reports TagRequired. It still launches.
required:
  owner: '.+@example\.com'

# A company-wide tagger owns these keys, so the driver never writes or removes them.
ignored: ["corp:*"]

variables:
  shoot: harbor
