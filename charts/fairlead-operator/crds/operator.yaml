# Made from src/api/operator.rs by: WRITE_CRDS=1 cargo test --lib the_chart_has_the_crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fairleads.operator.fairlead.dev
spec:
  group: operator.fairlead.dev
  names:
    categories:
    - fairlead-operator
    kind: Fairlead
    plural: fairleads
    shortNames: []
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Fairlead, running for one hub.
        properties:
          spec:
            description: What is wanted.
            properties:
              api:
                default: {}
                description: The role that serves the fleet page.
                properties:
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: >-
                      Labels that the pods' nodes must have. A role that has none takes its
                      Fairlead's.
                    type: object
                  priorityClassName:
                    description: The pods' PriorityClass. A role that has none takes its Fairlead's.
                    type: string
                  replicas:
                    description: >-
                      Handed to the role's own resource only when it changes, so that scaling that
                      resource sticks.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  resources:
                    description: Each pod's requests and limits. A role that has none takes its Fairlead's.
                    properties:
                      limits:
                        additionalProperties:
                          pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        description: The most that may be used, by resource name.
                        type: object
                      requests:
                        additionalProperties:
                          pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        description: What is set aside, by resource name.
                        type: object
                    type: object
                  tolerations:
                    description: The pods' tolerations. A role that has none takes its Fairlead's.
                    items:
                      properties:
                        effect:
                          description: The taint's effect. Empty means any.
                          type: string
                        key:
                          description: The taint's key. Empty with Exists tolerates every taint.
                          type: string
                        operator:
                          description: Equal (the default) or Exists.
                          type: string
                        tolerationSeconds:
                          description: How long a NoExecute taint is put up with. Unset means forever.
                          format: int64
                          type: integer
                        value:
                          description: The taint's value, for Equal.
                          type: string
                      type: object
                    type: array
                  traceUrl:
                    description: Where the fleet page links a trace to, with {} for its id.
                    pattern: ^https?://.*\{\}
                    type: string
                type: object
              applier:
                default: {}
                description: The role that writes to members.
                properties:
                  clusterApiQps:
                    description: Requests a second to each member.
                    format: int32
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  concurrentWorkSyncs:
                    description: Works in flight for each member.
                    format: int32
                    maximum: 65535
                    minimum: 1
                    type: integer
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: >-
                      Labels that the pods' nodes must have. A role that has none takes its
                      Fairlead's.
                    type: object
                  priorityClassName:
                    description: The pods' PriorityClass. A role that has none takes its Fairlead's.
                    type: string
                  replicas:
                    description: >-
                      Handed to the role's own resource only when it changes, so that scaling that
                      resource sticks.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  resources:
                    description: Each pod's requests and limits. A role that has none takes its Fairlead's.
                    properties:
                      limits:
                        additionalProperties:
                          pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        description: The most that may be used, by resource name.
                        type: object
                      requests:
                        additionalProperties:
                          pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        description: What is set aside, by resource name.
                        type: object
                    type: object
                  tolerations:
                    description: The pods' tolerations. A role that has none takes its Fairlead's.
                    items:
                      properties:
                        effect:
                          description: The taint's effect. Empty means any.
                          type: string
                        key:
                          description: The taint's key. Empty with Exists tolerates every taint.
                          type: string
                        operator:
                          description: Equal (the default) or Exists.
                          type: string
                        tolerationSeconds:
                          description: How long a NoExecute taint is put up with. Unset means forever.
                          format: int64
                          type: integer
                        value:
                          description: The taint's value, for Equal.
                          type: string
                      type: object
                    type: array
                type: object
              args:
                description: More flags for `fairlead run`.
                items:
                  type: string
                type: array
              decisionEngine:
                default: {}
                description: The role that places workloads.
                properties:
                  concurrentTemplateSyncs:
                    description: Templates in flight in each pod.
                    format: int32
                    maximum: 65535
                    minimum: 1
                    type: integer
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: >-
                      Labels that the pods' nodes must have. A role that has none takes its
                      Fairlead's.
                    type: object
                  priorityClassName:
                    description: The pods' PriorityClass. A role that has none takes its Fairlead's.
                    type: string
                  replicas:
                    description: >-
                      Handed to the role's own resource only when it changes, so that scaling that
                      resource sticks.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  resources:
                    description: Each pod's requests and limits. A role that has none takes its Fairlead's.
                    properties:
                      limits:
                        additionalProperties:
                          pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        description: The most that may be used, by resource name.
                        type: object
                      requests:
                        additionalProperties:
                          pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        description: What is set aside, by resource name.
                        type: object
                    type: object
                  skippedApis:
                    description: APIs that never propagate, such as batch or apps/v1/DaemonSet.
                    items:
                      type: string
                    type: array
                  skippedNamespaces:
                    description: >-
                      Patterns for whole names of namespaces from which nothing propagates. None
                      means kube-.*.
                    items:
                      type: string
                    type: array
                  tolerations:
                    description: The pods' tolerations. A role that has none takes its Fairlead's.
                    items:
                      properties:
                        effect:
                          description: The taint's effect. Empty means any.
                          type: string
                        key:
                          description: The taint's key. Empty with Exists tolerates every taint.
                          type: string
                        operator:
                          description: Equal (the default) or Exists.
                          type: string
                        tolerationSeconds:
                          description: How long a NoExecute taint is put up with. Unset means forever.
                          format: int64
                          type: integer
                        value:
                          description: The taint's value, for Equal.
                          type: string
                      type: object
                    type: array
                type: object
              env:
                description: Environment variables for `fairlead run`, as in a container.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              hubKubeconfigSecret:
                description: >-
                  A Secret whose key `kubeconfig` makes one an administrator of the hub. Only the
                  install Job mounts it.
                maxLength: 253
                minLength: 1
                type: string
              image:
                description: The Fairlead image, with its tag or digest.
                minLength: 1
                type: string
              imagePullSecrets:
                description: The names of Secrets for pulling it.
                items:
                  type: string
                type: array
              nodeSelector:
                additionalProperties:
                  type: string
                description: >-
                  Labels that the pods' nodes must have. A role that has none takes its
                  Fairlead's.
                type: object
              priorityClassName:
                description: The pods' PriorityClass. A role that has none takes its Fairlead's.
                type: string
              resources:
                description: Each pod's requests and limits. A role that has none takes its Fairlead's.
                properties:
                  limits:
                    additionalProperties:
                      pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    description: The most that may be used, by resource name.
                    type: object
                  requests:
                    additionalProperties:
                      pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    description: What is set aside, by resource name.
                    type: object
                type: object
              tolerations:
                description: The pods' tolerations. A role that has none takes its Fairlead's.
                items:
                  properties:
                    effect:
                      description: The taint's effect. Empty means any.
                      type: string
                    key:
                      description: The taint's key. Empty with Exists tolerates every taint.
                      type: string
                    operator:
                      description: Equal (the default) or Exists.
                      type: string
                    tolerationSeconds:
                      description: How long a NoExecute taint is put up with. Unset means forever.
                      format: int64
                      type: integer
                    value:
                      description: The taint's value, for Equal.
                      type: string
                  type: object
                type: array
            required:
            - hubKubeconfigSecret
            - image
            type: object
          status:
            description: What was last seen.
            properties:
              conditions:
                description: >-
                  Reconciled, Installed, APIReady, DecisionEngineReady, ApplierReady, and Ready,
                  which repeats one that fails.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The object's generation when this was set.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: Why, as one word for programs.
                      maxLength: 1024
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      maxLength: 316
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
              observedGeneration:
                description: The generation that the conditions are about.
                format: int64
                type: integer
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: >-
            metadata.name must begin with a letter, and have no dot and at most 40
            characters
          rule: >-
            self.metadata.name.matches('^[a-z][-a-z0-9]*$') && size(self.metadata.name) <=
            40
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fairleadapis.operator.fairlead.dev
spec:
  group: operator.fairlead.dev
  names:
    categories:
    - fairlead-operator
    kind: FairleadAPI
    plural: fairleadapis
    shortNames: []
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.replicas
      name: Desired
      type: integer
    - jsonPath: .status.readyReplicas
      name: Serving
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The pods that serve the fleet page.
        properties:
          spec:
            description: What is wanted.
            properties:
              args:
                description: More flags for `fairlead run`.
                items:
                  type: string
                type: array
              credentialsSecret:
                description: A Secret that `fairlead install --credentials` fills for this role.
                maxLength: 253
                minLength: 1
                type: string
              env:
                description: Environment variables for `fairlead run`, as in a container.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              image:
                description: The Fairlead image, with its tag or digest.
                minLength: 1
                type: string
              imagePullSecrets:
                description: The names of Secrets for pulling it.
                items:
                  type: string
                type: array
              nodeSelector:
                additionalProperties:
                  type: string
                description: >-
                  Labels that the pods' nodes must have. A role that has none takes its
                  Fairlead's.
                type: object
              priorityClassName:
                description: The pods' PriorityClass. A role that has none takes its Fairlead's.
                type: string
              replicas:
                default: 3
                description: How many pods play the role.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              resources:
                description: Each pod's requests and limits. A role that has none takes its Fairlead's.
                properties:
                  limits:
                    additionalProperties:
                      pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    description: The most that may be used, by resource name.
                    type: object
                  requests:
                    additionalProperties:
                      pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    description: What is set aside, by resource name.
                    type: object
                type: object
              tolerations:
                description: The pods' tolerations. A role that has none takes its Fairlead's.
                items:
                  properties:
                    effect:
                      description: The taint's effect. Empty means any.
                      type: string
                    key:
                      description: The taint's key. Empty with Exists tolerates every taint.
                      type: string
                    operator:
                      description: Equal (the default) or Exists.
                      type: string
                    tolerationSeconds:
                      description: How long a NoExecute taint is put up with. Unset means forever.
                      format: int64
                      type: integer
                    value:
                      description: The taint's value, for Equal.
                      type: string
                  type: object
                type: array
              traceUrl:
                description: Where the fleet page links a trace to, with {} for its id.
                pattern: ^https?://.*\{\}
                type: string
            required:
            - credentialsSecret
            - image
            type: object
          status:
            description: What was last seen.
            properties:
              conditions:
                description: Reconciled, Available, and Ready, which repeats one that fails.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The object's generation when this was set.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: Why, as one word for programs.
                      maxLength: 1024
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      maxLength: 316
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
              observedGeneration:
                description: The generation that the conditions are about.
                format: int64
                type: integer
              readyReplicas:
                description: How many of them are ready.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              replicas:
                description: How many pods there are.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              selector:
                description: The pods' label selector, for autoscalers.
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: >-
            metadata.name must begin with a letter, and have no dot and at most 63
            characters
          rule: >-
            self.metadata.name.matches('^[a-z][-a-z0-9]*$') && size(self.metadata.name) <=
            63
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fairleaddecisionengines.operator.fairlead.dev
spec:
  group: operator.fairlead.dev
  names:
    categories:
    - fairlead-operator
    kind: FairleadDecisionEngine
    plural: fairleaddecisionengines
    shortNames: []
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.replicas
      name: Desired
      type: integer
    - jsonPath: .status.readyReplicas
      name: Serving
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The pods that place workloads.
        properties:
          spec:
            description: What is wanted.
            properties:
              args:
                description: More flags for `fairlead run`.
                items:
                  type: string
                type: array
              concurrentTemplateSyncs:
                description: Templates in flight in each pod.
                format: int32
                maximum: 65535
                minimum: 1
                type: integer
              credentialsSecret:
                description: A Secret that `fairlead install --credentials` fills for this role.
                maxLength: 253
                minLength: 1
                type: string
              env:
                description: Environment variables for `fairlead run`, as in a container.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              image:
                description: The Fairlead image, with its tag or digest.
                minLength: 1
                type: string
              imagePullSecrets:
                description: The names of Secrets for pulling it.
                items:
                  type: string
                type: array
              nodeSelector:
                additionalProperties:
                  type: string
                description: >-
                  Labels that the pods' nodes must have. A role that has none takes its
                  Fairlead's.
                type: object
              priorityClassName:
                description: The pods' PriorityClass. A role that has none takes its Fairlead's.
                type: string
              replicas:
                default: 3
                description: How many pods play the role.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              resources:
                description: Each pod's requests and limits. A role that has none takes its Fairlead's.
                properties:
                  limits:
                    additionalProperties:
                      pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    description: The most that may be used, by resource name.
                    type: object
                  requests:
                    additionalProperties:
                      pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    description: What is set aside, by resource name.
                    type: object
                type: object
              skippedApis:
                description: APIs that never propagate, such as batch or apps/v1/DaemonSet.
                items:
                  type: string
                type: array
              skippedNamespaces:
                description: >-
                  Patterns for whole names of namespaces from which nothing propagates. None
                  means kube-.*.
                items:
                  type: string
                type: array
              tolerations:
                description: The pods' tolerations. A role that has none takes its Fairlead's.
                items:
                  properties:
                    effect:
                      description: The taint's effect. Empty means any.
                      type: string
                    key:
                      description: The taint's key. Empty with Exists tolerates every taint.
                      type: string
                    operator:
                      description: Equal (the default) or Exists.
                      type: string
                    tolerationSeconds:
                      description: How long a NoExecute taint is put up with. Unset means forever.
                      format: int64
                      type: integer
                    value:
                      description: The taint's value, for Equal.
                      type: string
                  type: object
                type: array
            required:
            - credentialsSecret
            - image
            type: object
          status:
            description: What was last seen.
            properties:
              conditions:
                description: Reconciled, Available, and Ready, which repeats one that fails.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The object's generation when this was set.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: Why, as one word for programs.
                      maxLength: 1024
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      maxLength: 316
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
              observedGeneration:
                description: The generation that the conditions are about.
                format: int64
                type: integer
              readyReplicas:
                description: How many of them are ready.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              replicas:
                description: How many pods there are.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              selector:
                description: The pods' label selector, for autoscalers.
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: >-
            metadata.name must begin with a letter, and have no dot and at most 63
            characters
          rule: >-
            self.metadata.name.matches('^[a-z][-a-z0-9]*$') && size(self.metadata.name) <=
            63
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fairleadappliers.operator.fairlead.dev
spec:
  group: operator.fairlead.dev
  names:
    categories:
    - fairlead-operator
    kind: FairleadApplier
    plural: fairleadappliers
    shortNames: []
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.replicas
      name: Desired
      type: integer
    - jsonPath: .status.readyReplicas
      name: Serving
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The pods that write to members.
        properties:
          spec:
            description: What is wanted.
            properties:
              args:
                description: More flags for `fairlead run`.
                items:
                  type: string
                type: array
              clusterApiQps:
                description: Requests a second to each member.
                format: int32
                maximum: 1000000
                minimum: 1
                type: integer
              concurrentWorkSyncs:
                description: Works in flight for each member.
                format: int32
                maximum: 65535
                minimum: 1
                type: integer
              credentialsSecret:
                description: A Secret that `fairlead install --credentials` fills for this role.
                maxLength: 253
                minLength: 1
                type: string
              env:
                description: Environment variables for `fairlead run`, as in a container.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              image:
                description: The Fairlead image, with its tag or digest.
                minLength: 1
                type: string
              imagePullSecrets:
                description: The names of Secrets for pulling it.
                items:
                  type: string
                type: array
              nodeSelector:
                additionalProperties:
                  type: string
                description: >-
                  Labels that the pods' nodes must have. A role that has none takes its
                  Fairlead's.
                type: object
              priorityClassName:
                description: The pods' PriorityClass. A role that has none takes its Fairlead's.
                type: string
              replicas:
                default: 3
                description: How many pods play the role.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              resources:
                description: Each pod's requests and limits. A role that has none takes its Fairlead's.
                properties:
                  limits:
                    additionalProperties:
                      pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    description: The most that may be used, by resource name.
                    type: object
                  requests:
                    additionalProperties:
                      pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    description: What is set aside, by resource name.
                    type: object
                type: object
              tolerations:
                description: The pods' tolerations. A role that has none takes its Fairlead's.
                items:
                  properties:
                    effect:
                      description: The taint's effect. Empty means any.
                      type: string
                    key:
                      description: The taint's key. Empty with Exists tolerates every taint.
                      type: string
                    operator:
                      description: Equal (the default) or Exists.
                      type: string
                    tolerationSeconds:
                      description: How long a NoExecute taint is put up with. Unset means forever.
                      format: int64
                      type: integer
                    value:
                      description: The taint's value, for Equal.
                      type: string
                  type: object
                type: array
            required:
            - credentialsSecret
            - image
            type: object
          status:
            description: What was last seen.
            properties:
              conditions:
                description: Reconciled, Available, and Ready, which repeats one that fails.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The object's generation when this was set.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: Why, as one word for programs.
                      maxLength: 1024
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      maxLength: 316
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
              observedGeneration:
                description: The generation that the conditions are about.
                format: int64
                type: integer
              readyReplicas:
                description: How many of them are ready.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              replicas:
                description: How many pods there are.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              selector:
                description: The pods' label selector, for autoscalers.
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: >-
            metadata.name must begin with a letter, and have no dot and at most 63
            characters
          rule: >-
            self.metadata.name.matches('^[a-z][-a-z0-9]*$') && size(self.metadata.name) <=
            63
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
