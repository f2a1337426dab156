# Replace every value. The keys are described in docs/reference/gcp.md.
apiVersion: v1
kind: Secret
metadata:
  name: "gcp"
  namespace: "machines"
stringData:
  serviceaccount.json: |
    {
      "type": "service_account",
      "project_id": "example-project",
      "client_email": "mcm@example-project.iam.gserviceaccount.com",
      "private_key": "replace-me"
    }
  # MCM fills in both placeholders for each new VM.
  userData: |
    #!/bin/bash
    # Join the cluster here as <<MACHINE_NAME>>, with the token <<BOOTSTRAP_TOKEN>>.
