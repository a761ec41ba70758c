apiVersion: v2
name: kprof
description: Names which container slows which, on every node
type: application
version: 0.2.0
appVersion: 0.2.0
# For securityContext.appArmorProfile.
kubeVersion: ">=1.30.0-0"
