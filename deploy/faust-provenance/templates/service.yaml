apiVersion: v1
kind: Service
metadata:
  {{- include "provenance.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "provenance.selector" . | nindent 4 }}
  ports:
    - {name: web, port: {{ .Values.web.port }}, targetPort: web}
