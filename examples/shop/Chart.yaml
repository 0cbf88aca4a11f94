apiVersion: v2
name: shop
description: Three workloads that run in every member, to install on a hub with Helm
version: 0.1.0
