# The rules for the garden's Prometheus. It has the kube_deployment_* metrics from Gardener.
groups:
  - name: admission-shoot-mcm-driver
    rules:
      - alert: MCMDriverAdmissionDown
        expr: absent(up{job="gardener-extension-admission-shoot-mcm-driver"} == 1)
        for: 15m
        labels: {service: mcm-driver, severity: warning, topology: garden, visibility: operator}
        annotations:
          summary: No pod of the admission of shoot-mcm-driver answers.
          description: Shoot edits are admitted without a check of their tags.
      - alert: MCMDriverAdmissionPodsUnavailable
        expr: max by (namespace) (kube_deployment_status_replicas_unavailable{deployment="gardener-extension-admission-shoot-mcm-driver"}) > 0
        for: 15m
        labels: {service: mcm-driver, severity: warning, topology: garden, visibility: operator}
        annotations:
          summary: A pod of the admission of shoot-mcm-driver does not become ready.
          description: 'See whether the pods in {{ $labels.namespace }} can pull their image. Until then, any previous pods keep serving.'
      - alert: MCMDriverAdmissionValuesInvalid
        expr: max by (namespace, value) (mcm_driver_extension_value_invalid{job="gardener-extension-admission-shoot-mcm-driver"}) > 0
        for: 5m
        labels: {service: mcm-driver, severity: warning, topology: garden, visibility: operator}
        annotations:
          summary: A value of the admission of shoot-mcm-driver is bad, and the last good one stays in force.
          description: 'Correct the value "{{ $labels.value }}". The log of the admission names the mistake.'
