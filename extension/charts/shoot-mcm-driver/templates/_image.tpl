{{- /* The arguments are the value's name, the value and the chart. The tag may also be a digest. */ -}}
{{- define "image" -}}
{{- $image := default dict (index . 1) -}}
{{- $tag := toString (default (index . 2).AppVersion $image.tag) -}}
{{ required (printf "%s.repository is required" (index . 0)) $image.repository }}{{ hasPrefix "sha256:" $tag | ternary "@" ":" }}{{ $tag }}
{{- end -}}
