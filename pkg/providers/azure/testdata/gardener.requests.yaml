# The request bodies that gardener.yaml must give for a machine named vm, by action and resource.
NetworkInterfaces.Create:
  vm-nic:
    name: vm-nic
    location: northeurope
    tags: $TAGS
    properties:
      enableAcceleratedNetworking: true
      enableIPForwarding: true
      nicType: Standard
      ipConfigurations:
      - name: vm-nic
        properties:
          privateIPAllocationMethod: Dynamic
          subnet:
            id: $SUB/resourceGroups/shoot--demo--harbor/providers/Microsoft.Network/virtualNetworks/shoot--demo--harbor/subnets/shoot--demo--harbor-nodes
Disks.Create: {}
VirtualMachines.Create:
  vm:
    location: northeurope
    zones: ["1"]
    tags: $TAGS
    properties:
      hardwareProfile: {vmSize: Standard_D4s_v5}
      networkProfile:
        networkInterfaces:
        - id: $SUB/resourceGroups/shoot--demo--harbor/providers/Microsoft.Network/networkInterfaces/vm-nic
          properties: {primary: true, deleteOption: Delete}
      osProfile:
        computerName: vm
        adminUsername: core
        customData: $USERDATA
        linuxConfiguration:
          disablePasswordAuthentication: true
          ssh:
            publicKeys:
            - {path: /home/core/.ssh/authorized_keys, keyData: ssh-rsa FAKEKEYFAKEKEYFAKEKEY}
      storageProfile:
        imageReference: {publisher: examplecorp, offer: examplelinux, sku: stable, version: 1.2.3}
        osDisk:
          name: vm-os-disk
          createOption: FromImage
          caching: None
          diskSizeGB: 50
          deleteOption: Delete
          managedDisk: {storageAccountType: StandardSSD_LRS}
        dataDisks:
        - name: vm-cache-0-data-disk
          lun: 0
          createOption: Empty
          caching: None
          diskSizeGB: 100
          deleteOption: Delete
          managedDisk: {storageAccountType: Premium_LRS}
