# The sidecar keeps the state of its trials of settings here. The name is fixed. There is no data field, so that
# applying this again leaves the content as it is.
apiVersion: v1
kind: Secret
metadata:
  name: mcm-driver-trials
