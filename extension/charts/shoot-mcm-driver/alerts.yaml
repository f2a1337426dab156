# The rules for a seed's aggregate Prometheus. It has the kube_deployment_* metrics from Gardener.
groups:
  - name: shoot-mcm-driver
    rules:
      - alert: MCMDriverExtensionDown
        expr: absent(up{job="gardener-extension-shoot-mcm-driver"} == 1)
        for: 5m
        labels: {service: mcm-driver, severity: critical, type: seed, visibility: operator}
        annotations:
          summary: No pod of the extension shoot-mcm-driver answers in this seed.
          description: >-
            Shoots that have the extension cannot be reconciled, and dependency-watchdog cannot scale their
            machine-controller-manager down, which may then replace healthy VMs during a network outage.
      - alert: MCMDriverExtensionPodsUnavailable
        expr: max by (namespace) (kube_deployment_status_replicas_unavailable{deployment="gardener-extension-shoot-mcm-driver"}) > 0
        for: 15m
        labels: {service: mcm-driver, severity: warning, type: seed, visibility: operator}
        annotations:
          summary: A pod of the extension shoot-mcm-driver does not become ready.
          description: 'See whether the pods in {{ $labels.namespace }} can pull their image. Until then, any previous pods keep serving.'
      - alert: MCMDriverValuesInvalid
        expr: max by (namespace, value) (mcm_driver_extension_value_invalid{job="gardener-extension-shoot-mcm-driver"}) > 0
        for: 5m
        labels: {service: mcm-driver, severity: warning, type: seed, visibility: operator}
        annotations:
          summary: A value of the extension shoot-mcm-driver is bad, and the last good one stays in force.
          description: 'Correct the value "{{ $labels.value }}". The condition ValuesValid of each Shoot''s Extension names the mistake.'
      - alert: MCMDriverOverridesInvalid
        expr: max by (namespace) (mcm_driver_extension_shoots_with_invalid_overrides) > 0
        for: 5m
        labels: {service: mcm-driver, severity: warning, type: seed, visibility: operator}
        annotations:
          summary: The policy's overrides add up to a bad policy for some Shoots, which keep their last good one.
          description: 'Such Shoots: {{ $value }}. The condition ValuesValid of their Extensions names the overrides.'
