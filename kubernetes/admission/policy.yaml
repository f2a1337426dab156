# MCM's CRDs store anything under nodeTemplate.metadata. One value that is not text stops MCM for the whole
# namespace, and oversized annotations stop its sync of a pool's Nodes. With one of the driver's conditions
# among its nodeConditions, a pool under an upstream sidecar has its healthy machines replaced. A pause in the
# wrong place holds back no removal.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mcm-node-template
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [machine.sapcloud.io]
        apiVersions: [v1alpha1]
        resources: [machinedeployments, machinesets, machines]
        operations: [CREATE, UPDATE]
  variables:
    # The metadata after and before the request. A Machine has no spec.template.
    - name: versions
      expression: >-
        [object, oldObject].map(o, o == null ? {} :
          dyn(o).?spec.?template.?spec.?nodeTemplate.?metadata.or(dyn(o).?spec.?nodeTemplate.?metadata).orValue({}))
    # An object from before this policy can still be scaled, mended and deleted.
    - name: unchanged
      expression: variables.versions[0] == variables.versions[1]
    - name: fields
      expression: >-
        ['labels', 'annotations'].filter(f, f in variables.versions[0] && variables.versions[0][f] != null)
    - name: maps
      expression: variables.fields.filter(f, type(variables.versions[0][f]) == map)
    - name: notText
      expression: >-
        variables.maps.map(f, variables.versions[0][f].filter(k, type(variables.versions[0][f][k]) != string))
          .filter(keys, size(keys) > 0)
    # Annotations reach the Node twice: as they are, and with the labels as JSON in MCM's last-applied
    # annotation, where some characters take six bytes and some two.
    - name: nodeBytes
      expression: >-
        variables.maps.map(f, variables.versions[0][f].map(k, string(k) + string(variables.versions[0][f][k])).map(text,
          6 + size(bytes(text)) * (f == 'annotations' ? 2 : 1) +
          5 * size(text.findAll(r'[<>&]')) + size(text.findAll(r'["\\\n\t]'))).sum()).sum()
    # The nodeConditions after and before the request.
    - name: lists
      expression: >-
        [object, oldObject].map(o, (o == null ? '' :
          string(dyn(o).?spec.?template.?spec.?nodeConditions.or(dyn(o).?spec.?nodeConditions).orValue(''))).split(','))
    - name: newlyListed
      expression: >-
        ['VMTagsSynced', 'VMSettingsSynced'].filter(c, c in variables.lists[0] && !(c in variables.lists[1]))
    # MCM's copies are let through, so that a pool from before this policy can still grow.
    - name: copied
      expression: has(object.metadata.ownerReferences) && object.kind != 'MachineDeployment'
    # Whether the object's own annotations have the pause, after and before the request.
    - name: pauses
      expression: >-
        [object, oldObject].map(o, o != null && 'provider.gardener.cloud/tag-sync' in dyn(o).metadata.?annotations.orValue({}))
  validations:
    - expression: variables.unchanged || variables.maps == variables.fields
      message: the labels and annotations of a nodeTemplate must be maps
    - expression: variables.unchanged || size(variables.notText) == 0
      messageExpression: >-
        'the nodeTemplate value of "' + string(variables.notText[0][0]) + '" is not text, which would stop MCM; put it in quotes'
    - expression: variables.unchanged || variables.copied || size(variables.notText) > 0 || variables.nodeBytes <= 245760
      message: >-
        the nodeTemplate would take more than 245760 bytes of each Node's annotations, since MCM keeps a copy there,
        and stop MCM's sync of labels and taints; shorten its annotations
    - expression: variables.copied || size(variables.newlyListed) == 0
      messageExpression: >-
        'MCM takes a condition in nodeConditions for a fault unless it is False, and would replace the healthy machines; ' +
        'remove ' + variables.newlyListed.join(' and ') + ' from the list'
    - expression: object.kind != 'MachineDeployment' || !variables.pauses[0] || variables.pauses[1]
      message: >-
        provider.gardener.cloud/tag-sync pauses nothing here; move it to spec.template.spec.nodeTemplate.metadata.annotations
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mcm-node-template
spec:
  policyName: mcm-node-template
  validationActions: [Deny]
