# Gardener discards an alert that has no visibility label, and groups the others by service. The visibility says who
# can act on the alert: the Shoot's owner, the landscape's operator, or all of them.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: mcm-driver
spec:
  groups:
    - name: mcm-driver
      rules:
        # The sum leaves out the reason, so that a change from one error to another does not restart the 30 minutes.
        - alert: VMTagsBlocked
          expr: sum by (namespace) (mcm_tag_sync_machines{reason!~"Synced|Pending|Paused|PolicyInvalid"}) > 0
          for: 30m
          labels: {service: mcm-driver, severity: warning, type: seed, visibility: all}
          annotations:
            summary: VMs cannot get their requested tags, or have lost a tag that identifies them.
            description: 'Machines that report an error: {{ $value }}. "driver status" names each cause and its remedy.'
        - alert: VMTagsPending
          expr: sum by (namespace) (mcm_tag_sync_machines{reason="Pending"}) > 0
          for: 1h
          labels: {service: mcm-driver, severity: warning, type: seed, visibility: operator}
          annotations:
            summary: Tag updates of VMs have been waiting for an hour.
            description: 'Machines that are waiting: {{ $value }}. "driver status" says what they are waiting for.'
        - alert: VMTagsPaused
          expr: sum by (namespace) (mcm_tag_sync_machines{reason="Paused"}) > 0
          for: 24h
          labels: {service: mcm-driver, severity: info, type: seed, visibility: all}
          annotations:
            summary: A pause has held up a tag change for a day.
            description: >-
              Machines whose tags differ from the requested ones: {{ $value }}. Remove the pool's annotation
              provider.gardener.cloud/tag-sync or "paused" from the operator's policy, or end the dry run.
        # NeedsReplacement is no error: the pool's next roll ends it.
        - alert: VMSettingsBlocked
          expr: sum by (namespace) (mcm_settings_sync_machines{reason!~"Synced|Pending|Paused|PolicyInvalid|NeedsReplacement"}) > 0
          for: 30m
          labels: {service: mcm-driver, severity: warning, type: seed, visibility: all}
          annotations:
            summary: A change of VM settings is halted, or keeps failing.
            description: 'Machines that are halted or report an error: {{ $value }}. "driver status" names each cause and its remedy.'
        # NotOurs is no error: the driver leaves a volume alone on purpose if this cluster did not create it.
        - alert: VolumeTagsBlocked
          expr: sum by (namespace) (mcm_tag_sync_volumes{reason!~"Synced|Pending|Paused|PolicyInvalid|NotOurs"}) > 0
          for: 30m
          labels: {service: mcm-driver, severity: warning, type: seed, visibility: all}
          annotations:
            summary: Persistent volumes cannot get their requested tags.
            description: >-
              Volumes that report an error: {{ $value }}. Each PersistentVolume names the cause in its annotation
              provider.gardener.cloud/tag-status.
        - alert: VolumeTagsPending
          expr: sum by (namespace) (mcm_tag_sync_volumes{reason="Pending"}) > 0
          for: 1h
          labels: {service: mcm-driver, severity: warning, type: seed, visibility: operator}
          annotations:
            summary: Tag updates of persistent volumes have been waiting for an hour.
            description: 'Volumes that are waiting: {{ $value }}. Check whether the cloud is throttling tag calls.'
        - alert: TagPolicyInvalid
          expr: sum by (namespace) (mcm_tag_sync_machines{reason="PolicyInvalid"}) > 0
          for: 10m
          labels: {service: mcm-driver, severity: warning, type: seed, visibility: operator}
          annotations:
            summary: The tag policy cannot be read, so no tags of existing resources are updated.
            description: Correct the Secret mcm-driver-policy. "driver status" shows the mistake.
        - alert: VMTagCallsThrottled
          expr: sum by (namespace, provider) (increase(mcm_tag_sync_throttled_total[30m])) > 0
          for: 1h
          labels: {service: mcm-driver, severity: warning, type: seed, visibility: all}
          annotations:
            summary: The cloud keeps throttling tag calls.
            description: The API quota of this {{ $labels.provider }} account is used up. Lower --tag-quota-share, or have the quota raised.
        - alert: VMTagsKeepDrifting
          expr: sum by (namespace) (increase(mcm_tag_sync_drift_repairs_total[1h])) > 0
          for: 6h
          labels: {service: mcm-driver, severity: info, type: seed, visibility: all}
          annotations:
            summary: Something else keeps changing the requested tags.
            description: Tags had to be repaired in each of the last six hours. The Machines' events name the keys.
        # Only the leader exports mcm_tag_sync_machines. The first part fires if there is no leader at all. The second
        # is for a Prometheus that scrapes several drivers, and names a namespace that had a driver and has no leader.
        - alert: VMTagControllerAbsent
          expr: |-
            absent(mcm_tag_sync_machines)
            or on ()
            (
              group by (namespace) (last_over_time(mcm_driver_build_info[6h]))
              unless group by (namespace) (mcm_tag_sync_machines)
            )
          for: 15m
          labels: {service: mcm-driver, severity: warning, type: seed, visibility: operator}
          annotations:
            summary: No tag controller is running, or Prometheus cannot scrape it.
            description: Look at the log of the driver's container, and at who holds its lease.
