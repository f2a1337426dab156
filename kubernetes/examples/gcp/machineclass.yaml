# The fields are described in docs/reference/gcp.md.
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata:
  name: "web-gcp"
  namespace: "machines"
provider: "GCP"
secretRef:
  name: "gcp"
  namespace: "machines"
providerSpec:
  region: "europe-west3"
  zone: "europe-west3-a"
  machineType: "n2-standard-2"
  disks:
    - boot: true
      autoDelete: true
      image: "projects/example-images/global/images/example-linux"
      sizeGb: 50
      type: "pd-balanced"
  networkInterfaces:
    - subnetwork: "example-nodes"
      disableExternalIP: true
  scheduling:
    automaticRestart: true
    onHostMaintenance: "MIGRATE"
  serviceAccounts:
    - email: "nodes@example-project.iam.gserviceaccount.com"
      scopes: ["https://www.googleapis.com/auth/compute"]
  # MCM deletes every VM with these two that has no Machine, so the cluster's name must be its own.
  tags:
    - "kubernetes-io-cluster-example"
    - "kubernetes-io-role-node"
  labels:
    environment: "production"
