apiVersion: v1
kind: Service
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "weir.selector" . | nindent 4 }}
  ports:
    - { name: grpc, port: 8081, targetPort: grpc, appProtocol: grpc }
    - { name: http, port: 8080, targetPort: http, appProtocol: http }
    - { name: admin, port: 6070, targetPort: admin, appProtocol: http }
