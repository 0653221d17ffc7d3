{{- with .Values.chains }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "provenance.metadata" $ | nindent 2 }}
data:
  {{- range $name, $text := . }}
  {{ $name }}.toml: {{ toJson $text }}
  {{- end }}
{{- end }}
