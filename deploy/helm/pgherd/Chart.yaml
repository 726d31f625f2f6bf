apiVersion: v2
name: pgherd
description: A PostgreSQL connection pooler
type: application
version: 0.1.0
# For a StatefulSet that counts from 1, and the label with each pod's number.
kubeVersion: ">=1.28.0-0"
