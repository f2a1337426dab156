# Unit tests for "promtool test rules". monitoring_test.go writes rules.yaml, from the spec of ../prometheusrule.yaml.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: an error that changes its reason keeps its clock, and only its namespace is named
    interval: 1m
    input_series:
      - {series: 'mcm_tag_sync_machines{namespace="a", reason="InvalidTag"}', values: 2x19 0x40}
      - {series: 'mcm_tag_sync_machines{namespace="a", reason="TagRequired"}', values: 0x19 3x20 0x19}
      - {series: 'mcm_tag_sync_machines{namespace="b", reason="Synced"}', values: 9x60}
      - {series: 'mcm_tag_sync_machines{namespace="b", reason="Pending"}', values: 9x60}
      - {series: 'mcm_tag_sync_machines{namespace="b", reason="Paused"}', values: 9x60}
      - {series: 'mcm_tag_sync_machines{namespace="b", reason="PolicyInvalid"}', values: 9x60}
      - {series: 'mcm_tag_sync_machines{namespace="b", reason="InvalidTag"}', values: 0x60}
    alert_rule_test:
      - {alertname: VMTagsBlocked, eval_time: 29m}
      - alertname: VMTagsBlocked
        eval_time: 30m
        exp_alerts:
          - exp_labels: &warning-for-all {namespace: a, service: mcm-driver, severity: warning, type: seed, visibility: all}
            exp_annotations:
              summary: VMs cannot get their requested tags, or have lost a tag that identifies them.
              description: 'Machines that report an error: 3. "driver status" names each cause and its remedy.'
      - {alertname: VMTagsBlocked, eval_time: 45m}

  - name: an hour's wait fires, and two shorter ones do not
    interval: 1m
    input_series:
      - {series: 'mcm_tag_sync_machines{namespace="a", reason="Pending"}', values: 4x70}
      - {series: 'mcm_tag_sync_machines{namespace="b", reason="Pending"}', values: 4x40 0 4x30}
      - {series: 'mcm_tag_sync_machines{namespace="b", reason="Synced"}', values: 9x70}
      - {series: 'mcm_tag_sync_volumes{namespace="a", reason="Pending"}', values: 7x70}
      - {series: 'mcm_tag_sync_volumes{namespace="b", reason="Pending"}', values: 7x40 0 7x30}
      - {series: 'mcm_tag_sync_volumes{namespace="b", reason="Synced"}', values: 9x70}
    alert_rule_test:
      - {alertname: VMTagsPending, eval_time: 59m}
      - alertname: VMTagsPending
        eval_time: 60m
        exp_alerts:
          - exp_labels: &warning-for-operator {namespace: a, service: mcm-driver, severity: warning, type: seed, visibility: operator}
            exp_annotations:
              summary: Tag updates of VMs have been waiting for an hour.
              description: 'Machines that are waiting: 4. "driver status" says what they are waiting for.'
      - {alertname: VolumeTagsPending, eval_time: 59m}
      - alertname: VolumeTagsPending
        eval_time: 60m
        exp_alerts:
          - exp_labels: *warning-for-operator
            exp_annotations:
              summary: Tag updates of persistent volumes have been waiting for an hour.
              description: 'Volumes that are waiting: 7. Check whether the cloud is throttling tag calls.'

  - name: a pause fires after a day, if it holds up a change
    interval: 4m
    input_series:
      - {series: 'mcm_tag_sync_machines{namespace="a", reason="Paused"}', values: 5x370}
      - {series: 'mcm_tag_sync_machines{namespace="b", reason="Paused"}', values: 0x370}
      - {series: 'mcm_tag_sync_machines{namespace="b", reason="Synced"}', values: 9x370}
    alert_rule_test:
      - {alertname: VMTagsPaused, eval_time: 23h59m}
      - alertname: VMTagsPaused
        eval_time: 24h
        exp_alerts:
          - exp_labels: &info-for-all {namespace: a, service: mcm-driver, severity: info, type: seed, visibility: all}
            exp_annotations:
              summary: A pause has held up a tag change for a day.
              description: >-
                Machines whose tags differ from the requested ones: 5. Remove the pool's annotation
                provider.gardener.cloud/tag-sync or "paused" from the operator's policy, or end the dry run.

  - name: settings that are refused and then halted fire, and those that wait for a roll do not
    interval: 1m
    input_series:
      - {series: 'mcm_settings_sync_machines{namespace="a", reason="InvalidSetting"}', values: 1x19 0x40}
      - {series: 'mcm_settings_sync_machines{namespace="a", reason="Halted"}', values: 0x19 3x20 0x19}
      - {series: 'mcm_settings_sync_machines{namespace="b", reason="Synced"}', values: 9x60}
      - {series: 'mcm_settings_sync_machines{namespace="b", reason="Pending"}', values: 9x60}
      - {series: 'mcm_settings_sync_machines{namespace="b", reason="Paused"}', values: 9x60}
      - {series: 'mcm_settings_sync_machines{namespace="b", reason="PolicyInvalid"}', values: 9x60}
      - {series: 'mcm_settings_sync_machines{namespace="b", reason="NeedsReplacement"}', values: 9x60}
      - {series: 'mcm_settings_sync_machines{namespace="b", reason="Halted"}', values: 0x60}
    alert_rule_test:
      - {alertname: VMSettingsBlocked, eval_time: 29m}
      - alertname: VMSettingsBlocked
        eval_time: 30m
        exp_alerts:
          - exp_labels: *warning-for-all
            exp_annotations:
              summary: A change of VM settings is halted, or keeps failing.
              description: 'Machines that are halted or report an error: 3. "driver status" names each cause and its remedy.'
      - {alertname: VMSettingsBlocked, eval_time: 45m}

  - name: a volume's error fires, and a volume of another cluster does not
    interval: 1m
    input_series:
      - {series: 'mcm_tag_sync_volumes{namespace="a", reason="PermissionDenied"}', values: 2x40}
      - {series: 'mcm_tag_sync_volumes{namespace="a", reason="VolumeNotFound"}', values: 1x40}
      - {series: 'mcm_tag_sync_volumes{namespace="b", reason="NotOurs"}', values: 9x40}
      - {series: 'mcm_tag_sync_volumes{namespace="b", reason="Synced"}', values: 9x40}
      - {series: 'mcm_tag_sync_volumes{namespace="b", reason="Pending"}', values: 9x40}
      - {series: 'mcm_tag_sync_volumes{namespace="b", reason="Paused"}', values: 9x40}
      - {series: 'mcm_tag_sync_volumes{namespace="b", reason="PolicyInvalid"}', values: 9x40}
      - {series: 'mcm_tag_sync_volumes{namespace="b", reason="CloudError"}', values: 0x40}
    alert_rule_test:
      - {alertname: VolumeTagsBlocked, eval_time: 29m}
      - alertname: VolumeTagsBlocked
        eval_time: 30m
        exp_alerts:
          - exp_labels: *warning-for-all
            exp_annotations:
              summary: Persistent volumes cannot get their requested tags.
              description: >-
                Volumes that report an error: 3. Each PersistentVolume names the cause in its annotation
                provider.gardener.cloud/tag-status.

  - name: an unreadable policy goes to the operator until it is corrected
    interval: 1m
    input_series:
      - {series: 'mcm_tag_sync_machines{namespace="a", reason="PolicyInvalid"}', values: 3x15 0x10}
      - {series: 'mcm_tag_sync_machines{namespace="b", reason="PolicyDenied"}', values: 3x25}
    alert_rule_test:
      - {alertname: TagPolicyInvalid, eval_time: 9m}
      - alertname: TagPolicyInvalid
        eval_time: 10m
        exp_alerts:
          - exp_labels: *warning-for-operator
            exp_annotations:
              summary: The tag policy cannot be read, so no tags of existing resources are updated.
              description: Correct the Secret mcm-driver-policy. "driver status" shows the mistake.
      - {alertname: TagPolicyInvalid, eval_time: 20m}

  - name: lasting throttling fires across a restart, and one burst does not
    interval: 1m
    input_series:
      - {series: 'mcm_tag_sync_throttled_total{namespace="a", provider="aws"}', values: 0+1x39 0+1x40}
      - {series: 'mcm_tag_sync_throttled_total{namespace="b", provider="gcp"}', values: 0+100x10 1000x70}
    alert_rule_test:
      - {alertname: VMTagCallsThrottled, eval_time: 60m}
      - alertname: VMTagCallsThrottled
        eval_time: 61m
        exp_alerts:
          - exp_labels: {namespace: a, provider: aws, service: mcm-driver, severity: warning, type: seed, visibility: all}
            exp_annotations:
              summary: The cloud keeps throttling tag calls.
              description: The API quota of this aws account is used up. Lower --tag-quota-share, or have the quota raised.

  - name: drift in every hour fires, and drift that stops after two hours does not
    interval: 10m
    input_series:
      - {series: 'mcm_tag_sync_drift_repairs_total{namespace="a"}', values: 0+1x42}
      - {series: 'mcm_tag_sync_drift_repairs_total{namespace="b"}', values: 0+50x12 600x30}
    alert_rule_test:
      - {alertname: VMTagsKeepDrifting, eval_time: 6h9m}
      - alertname: VMTagsKeepDrifting
        eval_time: 6h10m
        exp_alerts:
          - exp_labels: *info-for-all
            exp_annotations:
              summary: Something else keeps changing the requested tags.
              description: Tags had to be repaired in each of the last six hours. The Machines' events name the keys.

  - name: the only driver goes away, and one alert fires
    interval: 1m
    input_series:
      - {series: 'mcm_driver_build_info{namespace="a"}', values: 1x9 stale}
      - {series: 'mcm_tag_sync_machines{namespace="a", reason="Synced"}', values: 0x9 stale}
    alert_rule_test:
      - {alertname: VMTagControllerAbsent, eval_time: 24m}
      - alertname: VMTagControllerAbsent
        eval_time: 25m
        exp_alerts: &no-driver-at-all
          - exp_labels: {service: mcm-driver, severity: warning, type: seed, visibility: operator}
            exp_annotations: &absent
              summary: No tag controller is running, or Prometheus cannot scrape it.
              description: Look at the log of the driver's container, and at who holds its lease.
      - {alertname: VMTagControllerAbsent, eval_time: 7h, exp_alerts: *no-driver-at-all}

  - name: one of several drivers goes away, while another has a standby replica and no machines
    interval: 1m
    input_series:
      - {series: 'mcm_driver_build_info{namespace="a"}', values: 1x9 stale}
      - {series: 'mcm_tag_sync_machines{namespace="a", reason="Synced"}', values: 3x9 stale}
      - {series: 'mcm_driver_build_info{namespace="b", pod="standby"}', values: 1x420}
      - {series: 'mcm_driver_build_info{namespace="b", pod="leader"}', values: 1x420}
      - {series: 'mcm_tag_sync_machines{namespace="b", pod="leader", reason="Synced"}', values: 0x420}
    alert_rule_test:
      - {alertname: VMTagControllerAbsent, eval_time: 24m}
      - alertname: VMTagControllerAbsent
        eval_time: 25m
        exp_alerts:
          - {exp_labels: *warning-for-operator, exp_annotations: *absent}
      # A driver that has been gone for six hours counts as removed on purpose.
      - {alertname: VMTagControllerAbsent, eval_time: 7h}
