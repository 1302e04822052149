{{- if not (or .Values.tlsSecret .Values.plainHTTP) }}
{{- fail "set tlsSecret, or plainHTTP if something else encrypts the traffic" }}
{{- end }}
{{- $scheme := ternary "HTTPS" "HTTP" (not (empty .Values.tlsSecret)) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "glovebox.labels" . | nindent 4 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "glovebox.labels" . | nindent 4 }}
data:
  config.yaml: {{ include "glovebox.config" . | quote }}
  policy.yaml: {{ .Values.policy | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "glovebox.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "glovebox.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "glovebox.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "glovebox.config" . | sha256sum }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "glovebox.labels" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: glovebox
          image: {{ required "set image to the one built from Glovebox's Dockerfile" .Values.image | quote }}
          command: [/usr/local/bin/glovebox, serve]
          args:
            - --http=0.0.0.0:8443
            - --metrics=0.0.0.0:9090
            {{- if .Values.tlsSecret }}
            - --tls-cert=/etc/glovebox-tls/tls.crt
            - --tls-key=/etc/glovebox-tls/tls.key
            {{- else }}
            - --plain-http
            {{- end }}
          env:
            - {name: GLOVEBOX_HOME, value: /var/lib/glovebox}
            - {name: HOME, value: /tmp}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: GLOVEBOX_DATABASE
              valueFrom: {secretKeyRef: {name: {{ .Values.databaseSecret | quote }}, key: url}}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: mcp, containerPort: 8443}
            - {name: metrics, containerPort: 9090}
          # The server answers only once the network check has passed, which takes a pod's start.
          startupProbe:
            httpGet: {path: /healthz, port: mcp, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /readyz, port: mcp, scheme: {{ $scheme }}}
            periodSeconds: 3
            timeoutSeconds: 4
          livenessProbe:
            httpGet: {path: /healthz, port: mcp, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /var/lib/glovebox}
            - {name: keys, mountPath: /var/lib/glovebox/keys, readOnly: true}
            # In the home, every command that is run in the pod finds it.
            - {name: config, mountPath: /var/lib/glovebox/config.yaml, subPath: config.yaml, readOnly: true}
            - {name: config, mountPath: /etc/glovebox, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.tlsSecret }}
            - {name: tls, mountPath: /etc/glovebox-tls, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: home, emptyDir: {sizeLimit: {{ .Values.homeSize }}}}
        - {name: tmp, emptyDir: {sizeLimit: {{ .Values.homeSize }}}}
        - {name: config, configMap: {name: {{ .Release.Name }}}}
        - {name: keys, secret: {secretName: {{ .Values.keysSecret | quote }}, defaultMode: 0440}}
        {{- if .Values.tlsSecret }}
        - {name: tls, secret: {secretName: {{ .Values.tlsSecret | quote }}, defaultMode: 0440}}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
