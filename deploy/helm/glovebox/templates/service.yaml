apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "glovebox.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "glovebox.labels" . | nindent 4 }}
  ports:
    - {name: mcp, port: {{ .Values.service.port }}, targetPort: mcp}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "glovebox.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "glovebox.labels" . | nindent 6 }}
{{- if .Values.metrics.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "glovebox.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "glovebox.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
