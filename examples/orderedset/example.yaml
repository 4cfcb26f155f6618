apiVersion: kubestream.example/v1
kind: OrderedSet
metadata:
  name: web
spec:
  replicas: 3
  selector: {app: web}
  serviceName: web
  template:
    spec:
      containers:
        - name: web
          image: nginx
          volumeMounts:
            - {name: data, mountPath: /usr/share/nginx/html}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
