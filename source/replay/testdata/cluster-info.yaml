apiVersion: v1
items:
- metadata:
    name: n1
kind: NodeList
metadata:
  resourceVersion: "9"
---
apiVersion: v1
items:
- metadata:
    name: dns-0
    namespace: kube-system
kind: PodList
metadata:
  resourceVersion: "9"
==== START logs for container dns of pod kube-system/dns-0 ====
listening on :53
{"kind":"Pod","metadata":{"name":"only-logged"}}
---
==== END logs for container other of pod a/b ====
"an open quote {
==== END logs for container dns of pod kube-system/dns-0 ====
---
apiVersion: v1
items: []
kind: ServiceList
metadata:
  resourceVersion: "9"
---
apiVersion: v1
items: []
kind: PodList
metadata:
  resourceVersion: "9"
