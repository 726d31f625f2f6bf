apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "pgherd.name" . }}
  labels: {{- include "pgherd.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.maxUnavailable }}
  selector:
    matchLabels: {{- include "pgherd.labels" . | nindent 6 }}
