apiVersion: v2
name: fairlead-operator
description: Keeps Fairlead running as the Fairlead resources in its namespace describe
version: 0.1.0
appVersion: 0.1.0
# Of the cluster that runs the pods. The install Job checks the hub's.
kubeVersion: ">=1.29.0-0"
