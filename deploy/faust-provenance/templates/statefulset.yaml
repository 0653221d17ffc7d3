{{- $secretFiles := include "provenance.secretFiles" . | fromYaml -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "provenance.metadata" . | nindent 2 }}
spec:
  serviceName: {{ include "provenance.name" . }}
  replicas: {{ .Values.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "provenance.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "provenance.selector" . | nindent 8 }}
      annotations:
        checksum/chains: {{ toJson .Values.chains | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      {{- with .Values.serviceAccountName }}
      serviceAccountName: {{ . | quote }}
      {{- end }}
      # A Service named faust-provenance-web would otherwise set FAUST_PROVENANCE_WEB_PORT.
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "provenance.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          command:
            - faust-provenance
            - serve
            {{- with .Values.app }}
            - {{ printf "--app=%s" . | quote }}
            {{- end }}
            {{- range $name, $_ := .Values.chains }}
            - --chain=/chains/{{ $name }}.toml
            {{- end }}
          env:
            {{- include "provenance.env" . | trim | nindent 12 }}
          {{- with .Values.archive.secret }}
          envFrom:
            - secretRef: {name: {{ . | quote }}}
          {{- end }}
          ports:
            - {name: web, containerPort: {{ .Values.web.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: web}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: web}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: web}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.chains }}
            - {name: chains, mountPath: /chains, readOnly: true}
            {{- end }}
            {{- range $folder, $_ := $secretFiles }}
            - {name: {{ $folder }}, mountPath: /secrets/{{ $folder }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if not .Values.volume.persistent }}
        - {name: data, emptyDir: {sizeLimit: {{ .Values.volume.size | quote }}}}
        {{- end }}
        {{- if .Values.chains }}
        - {name: chains, configMap: {name: {{ include "provenance.name" . }}}}
        {{- end }}
        {{- range $folder, $secret := $secretFiles }}
        - {name: {{ $folder }}, secret: {secretName: {{ $secret | quote }}}}
        {{- end }}
  {{- if .Values.volume.persistent }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.volume.storageClass }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.volume.size | quote }}}
  {{- end }}
