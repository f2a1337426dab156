# The request bodies that all-fields.yaml must give for a machine named vm, by action and resource.
NetworkInterfaces.Create:
  vm-nic:
    name: vm-nic
    location: usgovvirginia
    tags: $TAGS
    properties:
      enableAcceleratedNetworking: false
      enableIPForwarding: true
      nicType: Standard
      ipConfigurations:
      - name: vm-nic
        properties:
          privateIPAllocationMethod: Dynamic
          subnet:
            id: $SUB/resourceGroups/lab-network/providers/Microsoft.Network/virtualNetworks/lab-vnet/subnets/workers
Disks.Create:
  vm-tools-1-data-disk:
    location: usgovvirginia
    zones: ["2"]
    tags: $TAGS
    sku: {name: Premium_LRS}
    properties:
      diskSizeGB: 32
      osType: Linux
      creationData:
        createOption: FromImage
        imageReference:
          id: $SUB/resourceGroups/lab-images/providers/Microsoft.Compute/galleries/lab/images/tools/versions/1.0.0
  vm-shared-2-data-disk:
    location: usgovvirginia
    zones: ["2"]
    tags: $TAGS
    sku: {name: Premium_LRS}
    properties:
      diskSizeGB: 32
      osType: Linux
      creationData:
        createOption: FromImage
        galleryImageReference:
          sharedGalleryImageId: /SharedGalleries/fake-shared/Images/data/Versions/2.0.0
  vm-community-3-data-disk:
    location: usgovvirginia
    zones: ["2"]
    tags: $TAGS
    sku: {name: Premium_LRS}
    properties:
      diskSizeGB: 32
      osType: Linux
      creationData:
        createOption: FromImage
        galleryImageReference:
          communityGalleryImageId: /CommunityGalleries/fake-community/Images/data/Versions/3.0.0
  vm-market-4-data-disk:
    location: usgovvirginia
    zones: ["2"]
    tags: $TAGS
    sku: {name: Premium_LRS}
    properties:
      diskSizeGB: 32
      osType: Linux
      creationData:
        createOption: FromImage
        imageReference:
          id: $SUB/providers/Microsoft.Compute/locations/usgovvirginia/publishers/examplecorp/artifacttypes/vmimage/offers/exampledata/skus/standard/versions/4.0.0
VirtualMachines.Create:
  vm:
    location: usgovvirginia
    zones: ["2"]
    tags: $TAGS
    plan: {publisher: examplecorp, product: examplelinux, name: confidential}
    identity:
      type: UserAssigned
      userAssignedIdentities:
        $SUB/resourceGroups/lab-machines/providers/Microsoft.ManagedIdentity/userAssignedIdentities/lab-nodes: {}
    properties:
      hardwareProfile: {vmSize: Standard_DC8es_v6}
      capacityReservation:
        capacityReservationGroup:
          id: $SUB/resourceGroups/lab-machines/providers/Microsoft.Compute/capacityReservationGroups/lab-reserved
      diagnosticsProfile:
        bootDiagnostics: {enabled: true, storageUri: "https://bootlogs.example.invalid/"}
      securityProfile:
        securityType: ConfidentialVM
        uefiSettings: {vTpmEnabled: true, secureBootEnabled: true}
      networkProfile:
        networkInterfaces:
        - id: $SUB/resourceGroups/lab-machines/providers/Microsoft.Network/networkInterfaces/vm-nic
          properties: {primary: true, deleteOption: Delete}
      osProfile:
        computerName: vm
        adminUsername: labadmin
        customData: $USERDATA
        linuxConfiguration:
          disablePasswordAuthentication: true
          ssh:
            publicKeys:
            - {path: /home/labadmin/.ssh/authorized_keys, keyData: ssh-rsa FAKEKEYFAKEKEYFAKEKEY}
      storageProfile:
        diskControllerType: NVMe
        imageReference: {publisher: examplecorp, offer: examplelinux, sku: confidential, version: 1.2.3}
        osDisk:
          name: vm-os-disk
          createOption: FromImage
          caching: ReadOnly
          diskSizeGB: 64
          deleteOption: Delete
          managedDisk:
            storageAccountType: Premium_LRS
            securityProfile: {securityEncryptionType: VMGuestStateOnly}
        dataDisks:
        - name: vm-0-data-disk
          lun: 0
          createOption: Empty
          caching: None
          diskSizeGB: 32
          deleteOption: Delete
          managedDisk: {storageAccountType: StandardSSD_LRS}
        - name: vm-tools-1-data-disk
          lun: 1
          createOption: Attach
          caching: ReadWrite
          diskSizeGB: 32
          deleteOption: Delete
          managedDisk:
            storageAccountType: Premium_LRS
            id: $SUB/resourceGroups/lab-machines/providers/Microsoft.Compute/disks/vm-tools-1-data-disk
        - name: vm-shared-2-data-disk
          lun: 2
          createOption: Attach
          caching: None
          diskSizeGB: 32
          deleteOption: Delete
          managedDisk:
            storageAccountType: Premium_LRS
            id: $SUB/resourceGroups/lab-machines/providers/Microsoft.Compute/disks/vm-shared-2-data-disk
        - name: vm-community-3-data-disk
          lun: 3
          createOption: Attach
          caching: None
          diskSizeGB: 32
          deleteOption: Delete
          managedDisk:
            storageAccountType: Premium_LRS
            id: $SUB/resourceGroups/lab-machines/providers/Microsoft.Compute/disks/vm-community-3-data-disk
        - name: vm-market-4-data-disk
          lun: 4
          createOption: Attach
          caching: None
          diskSizeGB: 32
          deleteOption: Delete
          managedDisk:
            storageAccountType: Premium_LRS
            id: $SUB/resourceGroups/lab-machines/providers/Microsoft.Compute/disks/vm-market-4-data-disk
