---
# Source: web/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: first
  labels:
    app: web
    app: web
data:
  notes: |
    ---
    ==== START logs for container nothing of pod no/where ====
---
# Source: web/templates/turned-off.yaml

---
---
{}
---
# Source: web/templates/hook.yaml
apiVersion: batch/v1
kind: Job
metadata:
  generateName: migrate-
---
# Source: web/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
---
apiVersion: extensions/v1beta1
kind: Deployment
metadata:
  name: old
---
# Source: web/templates/dashboards.yaml
apiVersion: v1
kind: ConfigMapList
items:
  - metadata:
      name: second
  - metadata:
      name: third
---
