apiVersion: v2
name: weir
description: A rate-limit decision service for Envoy, other gateways and apps
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
