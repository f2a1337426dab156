{{- /* The admission has no access to the runtime cluster, so it finds its values here. It runs no driver. */ -}}
{{ include "values" (list . "unused") }}
