apiVersion: v2
name: fairlead
description: Runs one set of Kubernetes manifests across a fleet of clusters, on Karmada's API
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
