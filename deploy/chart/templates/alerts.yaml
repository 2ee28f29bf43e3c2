{{- if .Values.alerts.enabled }}
{{- $operator := .Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PrometheusRule" }}
apiVersion: {{ ternary "monitoring.coreos.com/v1" "v1" $operator }}
kind: {{ ternary "PrometheusRule" "ConfigMap" $operator }}
metadata:
  name: holdfast-alerts
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.alerts.labels }}
{{- if $operator }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- else }}
data:
  alerts.yaml: |
    {{- .Files.Get "files/alerts.yaml" | nindent 4 }}
{{- end }}
{{- end }}
