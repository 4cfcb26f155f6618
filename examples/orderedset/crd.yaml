apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: orderedsets.kubestream.example
spec:
  group: kubestream.example
  scope: Namespaced
  names:
    kind: OrderedSet
    plural: orderedsets
    singular: orderedset
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
        scale:
          specReplicasPath: .spec.replicas
          statusReplicasPath: .status.replicas
      additionalPrinterColumns:
        - {name: Desired, type: integer, jsonPath: .spec.replicas}
        - {name: Current, type: integer, jsonPath: .status.replicas}
        - {name: Ready, type: integer, jsonPath: .status.readyReplicas}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: self.metadata.name.size() <= 52 && !self.metadata.name.contains('.')
              message: the name starts each pod's hostname, so it may have at most 52 characters and no dot
          properties:
            spec:
              type: object
              required: [selector, template]
              properties:
                replicas:
                  type: integer
                  format: int32
                  minimum: 0
                  maximum: 1000000
                  default: 1
                selector:
                  description: The labels that an orphan needs to be adopted. Every new pod gets them.
                  type: object
                  minProperties: 1
                  additionalProperties: {type: string}
                serviceName:
                  description: The subdomain of the pods.
                  type: string
                template:
                  description: A pod template. A change affects only pods that are created afterwards.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                volumeClaimTemplates:
                  description: Each pod gets a claim of its own from each of these, as the volume of that name.
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              properties:
                replicas: {type: integer, format: int32}
                readyReplicas: {type: integer, format: int32}
                observedGeneration: {type: integer, format: int64}
