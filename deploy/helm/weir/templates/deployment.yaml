{{- if and (not .Values.redis.url) (or .Values.autoscaling.enabled (gt (int .Values.replicas) 1)) }}
{{- fail "several replicas need redis.url, or each would admit the whole limit" }}
{{- end }}
{{- $variables := dict "redisPassword" "WEIR_REDIS_PASSWORD_FILE" "adminToken" "WEIR_ADMIN_TOKEN_FILE" "secret" "WEIR_SECRET_FILE" }}
{{- $secrets := dict }}
{{- range $use, $secret := .Values.secrets }}
{{- if not (hasKey $variables $use) }}{{ fail (printf "secrets.%s is unknown" $use) }}{{ end }}
{{- if $secret.name }}{{ $_ := set $secrets $use $secret }}{{ end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels:
      {{- include "weir.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "weir.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      # A Service named weir would add WEIR_* variables of its own.
      enableServiceLinks: false
      # Above the drain time and the 15 s for calls in flight.
      terminationGracePeriodSeconds: 30
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "weir.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: weir
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [weir, serve]
          env:
            - { name: WEIR_CONFIG, value: /etc/weir/policy }
            {{- with .Values.redis.url }}
            - { name: WEIR_REDIS, value: {{ quote . }} }
            {{- end }}
            {{- range $use, $_ := $secrets }}
            - { name: {{ get $variables $use }}, value: /etc/weir/secrets/{{ $use }} }
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: grpc, containerPort: 8081 }
            - { name: http, containerPort: 8080 }
            - { name: admin, containerPort: 6070 }
          livenessProbe:
            httpGet: { path: /healthcheck, port: http }
            timeoutSeconds: 3
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          # Whole folders, because Kubernetes never updates a `subPath`.
          volumeMounts:
            - { name: policy, mountPath: /etc/weir/policy, readOnly: true }
            {{- if $secrets }}
            - { name: secrets, mountPath: /etc/weir/secrets, readOnly: true }
            {{- end }}
      volumes:
        - name: policy
          configMap: { name: {{ include "weir.name" . }} }
        {{- if $secrets }}
        - name: secrets
          projected:
            defaultMode: 0440
            sources:
              {{- range $use, $secret := $secrets }}
              - secret:
                  name: {{ quote $secret.name }}
                  items: [{ key: {{ quote $secret.key }}, path: {{ $use }} }]
              {{- end }}
        {{- end }}
