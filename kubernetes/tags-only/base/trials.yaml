# The driver keeps the state of its trials of settings here, and in tags-only mode may not create a Secret. The name is
# fixed. There is no data field, so that applying this again leaves the content as it is.
apiVersion: v1
kind: Secret
metadata:
  name: mcm-driver-trials
