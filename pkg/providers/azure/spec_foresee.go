package azure

import (
	"fmt"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// ForeseeRefusal names the disks' values that Azure's API does not define.
func (*Provider) ForeseeRefusal(raw []byte) error {
	s, err := readSpec(raw)
	if err != nil {
		return err
	}
	var found problems
	storage, types, caching := s.Properties.StorageProfile, armcompute.PossibleStorageAccountTypesValues(), armcompute.PossibleCachingTypesValues()
	definedIn(&found, storageField+"osDisk.createOption", storage.OSDisk.CreateOption, armcompute.PossibleDiskCreateOptionTypesValues())
	definedIn(&found, storageField+"osDisk.managedDisk.storageAccountType", storage.OSDisk.ManagedDisk.StorageAccountType, types)
	definedIn(&found, storageField+"osDisk.caching", storage.OSDisk.Caching, caching)
	for i, disk := range storage.DataDisks {
		field := fmt.Sprintf("%sdataDisks[%d].", storageField, i)
		definedIn(&found, field+"storageAccountType", disk.StorageAccountType, types)
		definedIn(&found, field+"caching", disk.Caching, caching)
	}
	return found.err()
}

// definedIn ignores case, since Azure is not known to mind it.
func definedIn[Enum ~string](found *problems, field, text string, values []Enum) {
	if !blank(text) && !slices.ContainsFunc(values, func(v Enum) bool { return strings.EqualFold(string(v), text) }) {
		found.add(field, "is %s and must be one of %v", tags.Quote(text), values)
	}
}
