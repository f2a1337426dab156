{{- /*
The ConfigMap through which "policy" and "driver" reach the pods. The arguments are the chart's context and the driver's
image. The API server must never refuse it, since Gardener would count that against the whole cluster: hence the limits,
which the package chartvalues has too.
*/ -}}
{{- define "values" -}}
{{- $values := (index . 0).Values -}}
{{- $policy := "" -}}
{{- if kindIs "string" $values.policy -}}
  {{- $policy = $values.policy -}}
{{- else if and (kindIs "map" $values.policy) (empty $values.policy) -}}
  {{- $policy = "{}" -}}
{{- else if not (kindIs "invalid" $values.policy) -}}
  {{- fail "policy must be text: write 'policy: |' and indent the policy below it" -}}
{{- end -}}
{{- if gt (len (quote $policy)) (mul 900 1024) -}}
  {{- fail "policy is too large for a ConfigMap" -}}
{{- end -}}
{{- $driver := pick (default dict $values.driver) "settings" "env" -}}
{{- if gt (add (len (toJson (default dict $driver.settings))) (len (toJson (default dict $driver.env)))) (mul 16 1024) -}}
  {{- fail "driver.settings and driver.env are larger than 16 KiB" -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: shoot-mcm-driver-values
  namespace: {{ (index . 0).Release.Namespace }}
data:
  driver: {{ set $driver "image" (index . 1) | toJson | quote }}
  policy: {{ quote $policy }}
{{- end -}}
