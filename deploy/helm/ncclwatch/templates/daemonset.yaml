{{- $repository := required "set image.repository to where you pushed the image" .Values.image.repository -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name | quote }}
  {{- include "ncclwatch.metadata" (list . dict) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "ncclwatch.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        {{- include "ncclwatch.selector" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "ncclwatch.config" . | sha256sum | quote }}
    spec:
      # The kernel names an agent's process only to a daemon that can see it.
      hostPID: true
      automountServiceAccountToken: false
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      containers:
        - name: ncclwatchd
          image: "{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          command: [ncclwatchd]
          args:
            - --config=/etc/ncclwatch/config/ncclwatch.yaml
            - --socket=/run/ncclwatch/agent.sock
            - --dump-dir=/var/lib/ncclwatch
            - --node-name=$(NODE_NAME)
            - --web.listen-address=:19628
            - --path.sysfs=/host/sys
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- if .Values.runtimeClassName }}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 19628}
          readinessProbe:
            httpGet: {path: /-/ready, port: metrics}
          livenessProbe:
            httpGet: {path: /-/healthy, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            # Kubernetes gives added capabilities to root alone.
            runAsUser: 0
            capabilities:
              drop: [ALL]
              add:
                - SYS_PTRACE
                - DAC_READ_SEARCH
                {{- if dig "actions" "kill" (get .Values.config "actions.kill") .Values.config }}
                - KILL
                {{- end }}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            # The runtime's profile can deny reading the processes of other containers.
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            - {name: config, mountPath: /etc/ncclwatch/config, readOnly: true}
            - {name: sockets, mountPath: /run/ncclwatch}
            - {name: dumps, mountPath: /var/lib/ncclwatch}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            {{- if .Values.tlsSecret }}
            - {name: tls, mountPath: /etc/ncclwatch/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ .Release.Name | quote }}}
        - name: sockets
          hostPath: {path: {{ quote .Values.socketDir }}, type: DirectoryOrCreate}
        - name: dumps
          hostPath: {path: {{ quote .Values.dumpDir }}, type: DirectoryOrCreate}
        - name: sys
          hostPath: {path: /sys, type: Directory}
        {{- with .Values.tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
