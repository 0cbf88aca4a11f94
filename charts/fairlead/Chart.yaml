apiVersion: v2
name: fairlead
description: Runs one set of Kubernetes manifests across a fleet of clusters, on Karmada's API
version: 0.1.0
appVersion: 0.1.0
# Of the cluster that runs the pods. The install Job checks the hub's.
kubeVersion: ">=1.29.0-0"
