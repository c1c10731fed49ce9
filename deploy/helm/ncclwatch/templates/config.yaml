apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
  {{- include "ncclwatch.metadata" (list . dict) | nindent 2 }}
data:
  ncclwatch.yaml: |
    {{- include "ncclwatch.config" . | nindent 4 }}
