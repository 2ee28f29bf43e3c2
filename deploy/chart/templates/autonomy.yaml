{{- /* The static pod does this work itself. */}}
{{- if and .Values.autonomy.enabled (not (and .Values.tunnel.enabled .Values.tunnel.staticPod)) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: holdfast-autonomy
  namespace: {{ .Release.Namespace }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: holdfast-autonomy
  namespace: {{ .Release.Namespace }}
spec:
  replicas: {{ .Values.autonomy.replicas }}
  {{- $args := list "cloud" }}
  {{- with .Values.autonomy.replaceDeadAfter }}
  {{- $args = append $args (print "--replace-dead-after=" .) }}
  {{- end }}
  {{- include "holdfast.controller" (dict "root" . "name" "holdfast-autonomy" "args" $args) | nindent 2 }}
{{- end }}
