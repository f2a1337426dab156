# The fields are described in docs/reference/aws.md.
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata:
  name: "web-aws"
  namespace: "machines"
provider: "AWS"
secretRef:
  name: "aws"
  namespace: "machines"
providerSpec:
  region: "eu-west-1"
  ami: "ami-12c6146b"
  machineType: "m5.large"
  iam:
    name: "example-nodes"
  blockDevices:
    - ebs:
        volumeSize: 50
        volumeType: "gp3"
        encrypted: true
  networkInterfaces:
    - subnetID: "subnet-00000000000000001"
      securityGroupIDs: ["sg-00000000000000001"]
  tags:
    # MCM deletes every VM with these two that has no Machine, so the cluster's name must be its own.
    kubernetes.io/cluster/example: "1"
    kubernetes.io/role/node: "1"
    environment: "production"
