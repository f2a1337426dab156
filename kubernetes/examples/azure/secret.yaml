# Replace every value. The keys are described in docs/reference/azure.md.
apiVersion: v1
kind: Secret
metadata:
  name: "azure"
  namespace: "machines"
stringData:
  subscriptionID: "00000000-0000-0000-0000-000000000000"
  tenantID: "00000000-0000-0000-0000-000000000000"
  clientID: "00000000-0000-0000-0000-000000000000"
  clientSecret: "replace-me"
  # MCM fills in both placeholders for each new VM.
  userData: |
    #!/bin/bash
    # Join the cluster here as <<MACHINE_NAME>>, with the token <<BOOTSTRAP_TOKEN>>.
