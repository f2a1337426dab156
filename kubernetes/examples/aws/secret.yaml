# Replace every value. The keys are described in docs/reference/aws.md.
apiVersion: v1
kind: Secret
metadata:
  name: "aws"
  namespace: "machines"
stringData:
  accessKeyID: "replace-me"
  secretAccessKey: "replace-me"
  # MCM fills in both placeholders for each new VM.
  userData: |
    #!/bin/bash
    # Join the cluster here as <<MACHINE_NAME>>, with the token <<BOOTSTRAP_TOKEN>>.
