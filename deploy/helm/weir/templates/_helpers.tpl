{{- define "weir.name" -}}
{{ ternary .Release.Name (printf "%s-weir" .Release.Name) (contains "weir" .Release.Name) }}
{{- end }}

{{- define "weir.selector" -}}
app.kubernetes.io/name: weir
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "weir.metadata" -}}
name: {{ include "weir.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "weir.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
