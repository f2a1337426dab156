# Gardener's own ServiceMonitor keeps a fixed list of metrics. This one adds the driver's own.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: mcm-driver
spec:
  selector:
    matchLabels:
      app: kubernetes
      role: machine-controller-manager
  endpoints:
    - port: providermetrics
      # Under Gardener's job name, the two scrapes would write the same "up" series.
      relabelings:
        - action: replace
          targetLabel: job
          replacement: mcm-driver
      metricRelabelings:
        - action: keep
          sourceLabels: [__name__]
          regex: mcm_tag_sync_.+|mcm_settings_sync_.+|mcm_driver_build_info
