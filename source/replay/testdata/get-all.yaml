apiVersion: v1
items:
- apiVersion: v1
  kind: Pod
  metadata:
    name: web-0
    namespace: prod
    resourceVersion: "11"
  status:
    conditions:
    - status: "True"
      type: Ready
    phase: Running
    podIP: 10.0.0.1
- apiVersion: v1
  kind: Pod
  metadata:
    name: web-1
    namespace: prod
    resourceVersion: "12"
  status:
    phase: Pending
- apiVersion: v1
  kind: Service
  metadata:
    name: web
    namespace: prod
    resourceVersion: "5"
- apiVersion: apps/v1
  kind: Deployment
  metadata:
    name: web
    namespace: prod
    resourceVersion: "13"
  spec:
    replicas: 2
- apiVersion: serving.knative.dev/v1
  kind: Service
  metadata:
    name: hello
    namespace: prod
    resourceVersion: "7"
kind: List
metadata:
  resourceVersion: ""
