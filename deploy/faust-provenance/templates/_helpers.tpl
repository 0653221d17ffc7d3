{{/* A StatefulSet's name goes into a label, with a suffix of 11 characters. */}}
{{- define "provenance.name" -}}
{{- $name := ternary .Release.Name (printf "%s-provenance" .Release.Name) (contains "provenance" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "provenance.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "provenance.metadata" -}}
name: {{ include "provenance.name" . }}
labels:
  {{- include "provenance.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The Secrets that are mounted as files under /secrets, by folder. */}}
{{- define "provenance.secretFiles" -}}
{{- $tls := .Values.kafka.tls -}}
{{- range $folder, $secret := dict "kafka-ca" $tls.caSecret "kafka-client" $tls.clientSecret "registry-ca" .Values.registry.caSecret }}
{{- if $secret }}
{{ $folder }}: {{ $secret | quote }}
{{- end }}
{{- end }}
{{- end -}}

{{/* An emptyDir shows the node's free space, and not its own limit, so the service is told. */}}
{{- define "provenance.volumeMB" -}}
{{- $size := .Values.volume.size -}}
{{- if not (regexMatch "^[0-9.]+[MGT]i$" $size) -}}
{{- fail "Give volume.size in Mi, Gi or Ti, such as 10Gi." -}}
{{- end -}}
{{- mulf (regexFind "[0-9.]+" $size) (get (dict "Mi" 1 "Gi" 1024 "Ti" 1048576) (trunc -2 $size)) 0.9 | int -}}
{{- end -}}

{{- define "provenance.env" -}}
{{- $kafka := .Values.kafka -}}
{{- $sasl := hasPrefix "SASL" $kafka.securityProtocol -}}
{{- $oauth := and $sasl (eq $kafka.sasl.mechanism "OAUTHBEARER") -}}
{{- if and $kafka.sasl.secret (not $sasl) -}}
{{- fail "kafka.sasl.secret is set, so set kafka.securityProtocol to SASL_SSL or SASL_PLAINTEXT." -}}
{{- end -}}
{{- if and (or $kafka.tls.caSecret $kafka.tls.clientSecret) (not (hasSuffix "SSL" $kafka.securityProtocol)) -}}
{{- fail "kafka.tls has a Secret, so set kafka.securityProtocol to SASL_SSL or SSL." -}}
{{- end -}}
{{- $settings := dict
  "BROKER" (required "Set kafka.broker to your cluster's HOST:PORT." $kafka.broker)
  "SECURITY_PROTOCOL" $kafka.securityProtocol
  "SASL_MECHANISM" (and $sasl $kafka.sasl.mechanism)
  "SASL_TOKEN_URL" (and $oauth (required "Set kafka.sasl.tokenUrl to the endpoint that issues tokens." $kafka.sasl.tokenUrl))
  "SASL_SCOPE" (and $oauth $kafka.sasl.scope)
  "SASL_EXTENSIONS" (and $oauth $kafka.sasl.extensions)
  "SSL_CAFILE" (and $kafka.tls.caSecret "/secrets/kafka-ca/ca.crt")
  "SSL_CERTFILE" (and $kafka.tls.clientSecret "/secrets/kafka-client/tls.crt")
  "SSL_KEYFILE" (and $kafka.tls.clientSecret "/secrets/kafka-client/tls.key")
  "REGISTRY" .Values.registry.url
  "REGISTRY_CAFILE" (and .Values.registry.caSecret "/secrets/registry-ca/ca.crt")
  "PREFIX" .Values.prefix
  "VALUES" .Values.showValues
  "DATA_DIR" "/data"
  "DISK_MB" (and (not .Values.volume.persistent) (include "provenance.volumeMB" .))
  "ARCHIVE" .Values.archive.url
  "ARCHIVE_DAYS" (and .Values.archive.url .Values.archive.days)
  "WEB_HOST" "0.0.0.0"
  "WEB_PORT" .Values.web.port
-}}
{{- range $name, $value := $settings }}
{{- if $value }}
- name: FAUST_PROVENANCE_{{ $name }}
  value: {{ $value | quote }}
{{- end }}
{{- end }}
- name: FAUST_PROVENANCE_WEB_TOKEN
  valueFrom:
    secretKeyRef:
      name: {{ required "Set web.secret to a Secret whose key `token` is a long random text." .Values.web.secret | quote }}
      key: token
{{- if $sasl }}
{{- range list "username" "password" }}
- name: FAUST_PROVENANCE_SASL_{{ upper . }}
  valueFrom:
    secretKeyRef:
      name: {{ required "Set kafka.sasl.secret to a Secret with the keys username and password." $kafka.sasl.secret | quote }}
      key: {{ . }}
{{- end }}
{{- end }}
{{- with $secret := .Values.registry.secret }}
{{- range list "username" "password" "token" }}
- name: FAUST_PROVENANCE_REGISTRY_{{ upper . }}
  valueFrom:
    secretKeyRef: {name: {{ $secret | quote }}, key: {{ . }}, optional: true}
{{- end }}
{{- end }}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end -}}
