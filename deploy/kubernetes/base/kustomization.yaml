apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [consumer.yaml, api.yaml]

labels:
  - pairs: {app.kubernetes.io/name: betastream}
    includeSelectors: true
