# Unit tests for the alerts of the extension's charts, whose files monitoring_test.go copies here.
rule_files: [seed.yaml, admission.yaml]
evaluation_interval: 1m
tests:
  - name: one replica is enough, and failed scrapes count like pods that are gone
    interval: 1m
    input_series:
      - {series: 'up{job="gardener-extension-shoot-mcm-driver", pod="a"}', values: 1x4 0x19 stale}
      - {series: 'up{job="gardener-extension-shoot-mcm-driver", pod="b"}', values: 1x19 stale _x19 1x10}
      - {series: 'up{job="gardener-extension-admission-shoot-mcm-driver", pod="c"}', values: 1x19 0x4 stale _x14 1x10}
      - {series: 'up{job="another"}', values: 1x50}
    alert_rule_test:
      - {alertname: MCMDriverExtensionDown, eval_time: 24m}
      - &extension-down
        alertname: MCMDriverExtensionDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {service: mcm-driver, severity: critical, type: seed, visibility: operator}
            exp_annotations:
              summary: No pod of the extension shoot-mcm-driver answers in this seed.
              description: >-
                Shoots that have the extension cannot be reconciled, and dependency-watchdog cannot scale their
                machine-controller-manager down, which may then replace healthy VMs during a network outage.
      - {<<: *extension-down, eval_time: 39m}
      - {alertname: MCMDriverExtensionDown, eval_time: 42m}
      - {alertname: MCMDriverAdmissionDown, eval_time: 34m}
      - alertname: MCMDriverAdmissionDown
        eval_time: 35m
        exp_alerts:
          - exp_labels: {service: mcm-driver, severity: warning, topology: garden, visibility: operator}
            exp_annotations:
              summary: No pod of the admission of shoot-mcm-driver answers.
              description: Shoot edits are admitted without a check of their tags.
      - {alertname: MCMDriverAdmissionDown, eval_time: 42m}

  - name: a rollout that hangs fires, and one that ends does not
    interval: 1m
    input_series:
      - {series: 'kube_deployment_status_replicas_unavailable{namespace="extension-a", deployment="gardener-extension-shoot-mcm-driver"}', values: 1x2 0x6 1x20}
      - {series: 'kube_deployment_status_replicas_unavailable{namespace="garden", deployment="gardener-extension-admission-shoot-mcm-driver"}', values: 1x2 0x6 1x20}
      - {series: 'kube_deployment_status_replicas_unavailable{namespace="extension-b", deployment="another"}', values: 1x30}
    alert_rule_test:
      - {alertname: MCMDriverExtensionPodsUnavailable, eval_time: 24m}
      - alertname: MCMDriverExtensionPodsUnavailable
        eval_time: 25m
        exp_alerts:
          - exp_labels: &in-seed {namespace: extension-a, service: mcm-driver, severity: warning, type: seed, visibility: operator}
            exp_annotations:
              summary: A pod of the extension shoot-mcm-driver does not become ready.
              description: See whether the pods in extension-a can pull their image. Until then, any previous pods keep serving.
      - {alertname: MCMDriverAdmissionPodsUnavailable, eval_time: 24m}
      - alertname: MCMDriverAdmissionPodsUnavailable
        eval_time: 25m
        exp_alerts:
          - exp_labels: &in-garden {namespace: garden, service: mcm-driver, severity: warning, topology: garden, visibility: operator}
            exp_annotations:
              summary: A pod of the admission of shoot-mcm-driver does not become ready.
              description: See whether the pods in garden can pull their image. Until then, any previous pods keep serving.

  - name: a bad value fires once for all replicas, keeps its clock over a restart, and ends with its correction
    interval: 1m
    input_series:
      - {series: 'mcm_driver_extension_value_invalid{job="gardener-extension-shoot-mcm-driver", namespace="extension-a", pod="a", value="policy"}', values: 1x2 stale}
      - {series: 'mcm_driver_extension_value_invalid{job="gardener-extension-shoot-mcm-driver", namespace="extension-a", pod="b", value="policy"}', values: _ _ 1x7 0x5}
      - {series: 'mcm_driver_extension_value_invalid{job="gardener-extension-shoot-mcm-driver", namespace="extension-a", pod="b", value="driver"}', values: 0x15}
      - {series: 'mcm_driver_extension_value_invalid{job="gardener-extension-admission-shoot-mcm-driver", namespace="garden", pod="c", value="driver"}', values: 1x9 0x5}
      - {series: 'mcm_driver_extension_shoots_with_invalid_overrides{namespace="extension-a", pod="a"}', values: 3x9 0x5}
      - {series: 'mcm_driver_extension_shoots_with_invalid_overrides{namespace="extension-a", pod="b"}', values: 3x9 0x5}
    alert_rule_test:
      - {alertname: MCMDriverValuesInvalid, eval_time: 4m}
      - alertname: MCMDriverValuesInvalid
        eval_time: 5m
        exp_alerts:
          - exp_labels: {<<: *in-seed, value: policy}
            exp_annotations:
              summary: A value of the extension shoot-mcm-driver is bad, and the last good one stays in force.
              description: Correct the value "policy". The condition ValuesValid of each Shoot's Extension names the mistake.
      - {alertname: MCMDriverValuesInvalid, eval_time: 10m}
      - alertname: MCMDriverAdmissionValuesInvalid
        eval_time: 5m
        exp_alerts:
          - exp_labels: {<<: *in-garden, value: driver}
            exp_annotations:
              summary: A value of the admission of shoot-mcm-driver is bad, and the last good one stays in force.
              description: Correct the value "driver". The log of the admission names the mistake.
      - {alertname: MCMDriverAdmissionValuesInvalid, eval_time: 10m}
      - alertname: MCMDriverOverridesInvalid
        eval_time: 5m
        exp_alerts:
          - exp_labels: *in-seed
            exp_annotations:
              summary: The policy's overrides add up to a bad policy for some Shoots, which keep their last good one.
              description: 'Such Shoots: 3. The condition ValuesValid of their Extensions names the overrides.'
      - {alertname: MCMDriverOverridesInvalid, eval_time: 10m}
