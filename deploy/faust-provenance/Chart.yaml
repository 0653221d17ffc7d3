apiVersion: v2
name: faust-provenance
description: The provenance service for Faust apps, against an existing Kafka cluster
type: application
version: 0.1.0
appVersion: 0.1.0
