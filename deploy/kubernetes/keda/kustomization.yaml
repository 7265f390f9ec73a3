apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [scaler.yaml]

# Otherwise each apply would undo the scaler's choice.
patches:
  - target: {kind: Deployment, name: betastream-consumer}
    patch: |
      - {op: remove, path: /spec/replicas}
