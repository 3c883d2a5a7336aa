apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
data:
  policy.yaml: |
    {{- required "policy is empty" .Values.policy | trim | nindent 4 }}
