apiVersion: v2
name: fairlead-operator
description: Keeps Fairlead running as the Fairlead resources in its namespace describe
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
