package sim

// Volume describes a persistent volume as its provisioner would have made it.
type Volume struct {
	// Name is the PersistentVolume's, and Cluster is as for Cloud.Spec. The volume's marks name them, and the claim.
	Name, Cluster             string
	ClaimNamespace, ClaimName string
	// InTree gives it the source and marks of Kubernetes' built-in provisioner, not those of the CSI driver.
	InTree bool
	// Bare gives it the name Name and no other mark, like a disk that is made by hand or by an old CSI driver. On AWS
	// that name is a tag. It does not go with InTree.
	Bare bool
	// Elsewhere puts it in another zone than the machines, and on Azure in another resource group.
	Elsewhere bool
	// Regional replicates it across zones, on the clouds that can.
	Regional bool
}
